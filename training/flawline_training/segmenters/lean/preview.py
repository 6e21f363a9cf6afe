"""A sheet of the windows from which the lean network learns."""

import cv2
import numpy as np

from flawline.scan import Pixels, to_rgb
from flawline_training.segmenters.lean.windows import WINDOW_PX, Window, WindowSampler
from flawline_training.segmenters.material import Material

_ROWS, _COLUMNS = 6, 6
_CAPTION_PX, _GAP_PX = 20, 8


def preview_sheet(material: Material, seed: int) -> Pixels:
    """Each window as the network gets it, and beside it the same with its label in red."""
    sampler = WindowSampler(np.random.default_rng(seed), material)
    return np.vstack([np.hstack([_tile(sampler.window()) for _ in range(_COLUMNS)]) for _ in range(_ROWS)])


def _tile(window: Window) -> Pixels:
    plain = to_rgb(window.pixels.astype(np.uint8))
    marked = plain.copy()
    marked[window.label] = 230, 30, 30
    marked[~window.judged] //= np.array([3, 3, 1], np.uint8)
    lines, width = window.label.shape
    tile = np.full((_CAPTION_PX + WINDOW_PX + _GAP_PX, 2 * (WINDOW_PX + _GAP_PX), 3), 255, np.uint8)
    for left, picture in ((_GAP_PX, plain), (_GAP_PX + WINDOW_PX + 2, marked)):
        tile[_CAPTION_PX : _CAPTION_PX + lines, left : left + width] = picture
    if painted := window.painted:
        caption = f"{painted.outline}, {painted.contrast:.0%} contrast"
    else:
        caption = "real defect" if window.label.any() else "clean"
    cv2.putText(tile, caption, (_GAP_PX, _CAPTION_PX - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1, cv2.LINE_AA)
    return tile
