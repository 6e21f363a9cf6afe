"""The page's pictures, as JPEG files."""

import io

import numpy as np
from PIL import Image

from flawline.patches import window_round
from flawline.result import Defect, Result
from flawline.scan import Pixels, to_rgb
from flawline_reports.overlay import draw_overlay, tint

_CLOSE_UP_PX, _MARGIN_PX, _GAP_PX = 480, 40, 8


def whole_scan(pixels: Pixels, result: Result) -> bytes:
    return _encode(Image.fromarray(draw_overlay(pixels, result)))


def close_up(pixels: Pixels, result: Result, defect: Defect) -> bytes:
    """The plain surface beside the same with its mask, in one piece even across the seam."""
    side = max(defect.width, defect.height) + 2 * _MARGIN_PX
    window = window_round(defect, side, pixels.shape)
    plain = to_rgb(pixels[window])
    marked = plain if result.mask is None else tint(pixels[window], result.mask[window])
    scale = _CLOSE_UP_PX / max(plain.shape[:2])
    gap = np.full_like(plain[:, : round(_GAP_PX / scale)], 255)
    both = Image.fromarray(np.hstack([plain, gap, marked]))
    size = round(both.width * scale), round(both.height * scale)
    return _encode(both.resize(size, Image.Resampling.HAMMING))


def _encode(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=90, subsampling=0)
    return buffer.getvalue()
