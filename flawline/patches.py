"""The square pictures that a classifier names. Training and serving cut and scale them by these same rules."""

import cv2
import numpy as np
from numpy.typing import NDArray

from flawline.errors import Cause, PartError
from flawline.result import Defect
from flawline.scan import Pixels

PATCH_PX = 128
MIN_PATCH_PX = 8
_LEAST_WINDOW_PX, _WINDOW_MARGIN = 96, 1.25

Window = tuple[NDArray[np.int64], slice]
"""Indexes a scan."""


def window_round(box: Defect, side: int, shape: tuple[int, ...]) -> Window:
    """As much of a square as the scan has room for, in one piece even where the box crosses the seam."""
    lines, width = shape[:2]
    down, across = min(side, lines), min(side, width)
    top, left = box.y + (box.height - down) // 2, box.x + (box.width - across) // 2
    top = top if box.y + box.height > lines else min(max(top, 0), lines - down)
    left = min(max(left, 0), width - across)
    return np.arange(top, top + down) % lines, slice(left, left + across)


def defect_window(box: Defect, shape: tuple[int, ...]) -> Window:
    """The square from which a defect's kind is told."""
    side = max(_LEAST_WINDOW_PX, round(_WINDOW_MARGIN * max(box.width, box.height)))
    return window_round(box, min(side, *shape[:2]), shape)


def fit_patch(grey: Pixels, side: int = PATCH_PX) -> Pixels:
    """The middle square, scaled by area to (side, side)."""
    lines, width = grey.shape
    if (square := min(lines, width)) < MIN_PATCH_PX:
        raise PartError(Cause.SCAN_SIZE, f"the patch is {width}×{lines} px: it needs {MIN_PATCH_PX} a side")
    middle = grey[(lines - square) // 2 :, (width - square) // 2 :][:square, :square]
    return np.asarray(cv2.resize(middle, (side, side), interpolation=cv2.INTER_AREA), np.uint8)
