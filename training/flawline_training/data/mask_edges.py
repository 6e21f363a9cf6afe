"""Telling a mask's marks from the soft edges and the JPEG noise round them, without losing a dark class."""

import cv2
import numpy as np

from flawline.mask import Bools
from flawline.scan import Floats

NOISE = 12
"""In grey levels: what compression leaves on a plain background, far from any edge."""
_RINGING_SHARE, _RINGING_PX = 0.4, 33
"""JPEG repeats an edge this strongly, as far as its blocks of 16 px reach."""
_LEVEL_SHARE = 0.8
_SPECK_PX, _MOST_SPECKS = 2, 5


def marks_in(distance: Floats, *, is_lossy: bool) -> Bools:
    """`distance` is how far each pixel's colour is from the background's, from 0 to 255."""
    marks = np.zeros(distance.shape, bool)
    left, top, width, height = cv2.boundingRect((distance > 0).view(np.uint8))
    if width:
        # With a rim of background, so that each edge can be seen as one.
        box = np.s_[max(top - 2, 0) : top + height + 2, max(left - 2, 0) : left + width + 2]
        part = np.ascontiguousarray(distance[box])
        if is_lossy or _is_noisy(part):
            marks[box] = _soft_marks(_without_ringing(part))
        else:
            marks[box] = _soft_marks(part) if _has_soft_edges(part) else part > 0
    return marks


def _has_soft_edges(distance: Floats) -> bool:
    """A hard edge is one step. A soft one has two or more in a row, in the same direction."""
    ramps = edges = 0
    for levels in (distance, distance.T):
        steps = np.sign(np.diff(levels))
        ramps += int(np.count_nonzero(steps[:, 1:] * steps[:, :-1] > 0))
        edges += int(np.count_nonzero(np.diff(levels > 0)))
    return ramps > 0.05 * edges


def _is_noisy(distance: Floats) -> bool:
    """Whether it has faint specks, as a JPEG has that was saved again as PNG."""
    peaks = (distance > 0) & (distance <= NOISE) & (distance == _highest(distance, 3))
    areas_px = cv2.connectedComponentsWithStats(peaks.view(np.uint8), connectivity=4)[2][1:, cv2.CC_STAT_AREA]
    return bool(np.count_nonzero(areas_px <= _SPECK_PX) > _MOST_SPECKS)


def _without_ringing(distance: Floats) -> Floats:
    # Ringing swings through zero every few pixels, so none of it is left here.
    broad = _highest(_lowest(distance, 5), 5)
    is_clear = distance > _RINGING_SHARE * _highest(distance, _RINGING_PX)
    return np.where(is_clear, distance, broad)


def _soft_marks(distance: Floats) -> Bools:
    """Each mark ends at half of its own strength."""
    drawn = distance > NOISE
    count, numbers = cv2.connectedComponents(drawn.view(np.uint8))
    numbers = np.asarray(numbers, np.int32)
    strengths = np.zeros(count, np.float32)
    np.maximum.at(strengths, numbers[drawn], distance[drawn])
    marks = drawn & (distance > strengths[numbers] / 2)

    # A darker class that touches a brighter one is level up to an edge of its own. A soft edge only goes on falling.
    level = drawn & ~marks & (distance > _LEVEL_SHARE * _highest(distance, 5))
    rim = level & (_lowest(distance, 11) < distance / 4)
    _, regions = cv2.connectedComponents(level.view(np.uint8))
    darker = level & np.isin(regions, np.unique(regions[rim]))
    darker_strength = _highest(np.where(darker, distance, np.float32(0)), 9)
    return np.asarray(marks | ((darker_strength > 0) & (distance > darker_strength / 2)))


def _highest(levels: Floats, side: int) -> Floats:
    return np.asarray(cv2.dilate(levels, np.ones((side, side), np.uint8)), np.float32)


def _lowest(levels: Floats, side: int) -> Floats:
    return np.asarray(cv2.erode(levels, np.ones((side, side), np.uint8)), np.float32)
