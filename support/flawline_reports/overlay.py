"""Pictures of a result, for people."""

import cv2
import numpy as np

from flawline.mask import Bools
from flawline.result import Defect, Result
from flawline.scan import Pixels, to_rgb

_RED, _AMBER = (255, 40, 40), (255, 170, 0)
_MARGIN_PX = 14
_LABELLED = 50


def tint(pixels: Pixels, mask: Bools) -> Pixels:
    picture = to_rgb(pixels)
    picture[mask] = picture[mask] // 2 + np.array(_RED, np.uint8) // 2
    return picture


def draw_overlay(pixels: Pixels, result: Result) -> Pixels:
    """The scan with its mask tinted, and a box with the kind or else the score round each of the strongest defects."""
    picture = to_rgb(pixels) if result.mask is None else tint(pixels, result.mask)
    for defect in result.defects[:_LABELLED]:
        _draw_box(picture, defect, defect.y)
        # A box that crosses the seam is drawn at both ends.
        if defect.y + defect.height > len(pixels):
            _draw_box(picture, defect, defect.y - len(pixels))
    return picture


def _draw_box(picture: Pixels, defect: Defect, y: int) -> None:
    left, right = defect.x - _MARGIN_PX, defect.x + defect.width + _MARGIN_PX
    top, bottom = y - _MARGIN_PX, y + defect.height + _MARGIN_PX
    cv2.rectangle(picture, (left, top), (right, bottom), _AMBER, 2)
    label = defect.caption() or f"{defect.peak_score:.2f}"
    has_room_above = top > 30
    baseline = top - 8 if has_room_above else bottom + 24
    cv2.putText(picture, label, (max(left, 0), baseline), cv2.FONT_HERSHEY_SIMPLEX, 0.8, _AMBER, 2)
