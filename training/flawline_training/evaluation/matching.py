"""Comparing a result's mask with the true one, as the paper counts: pixel by pixel, and defect by defect."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from flawline.mask import Bools

_GAP_PX = 9
"""Marks closer than this are pieces of one defect."""


@dataclass(frozen=True)
class Match:
    found: int
    """True defects with at least one marked pixel."""
    missed: int
    false: int
    """Marked regions that touch no true defect."""
    shared_px: int
    union_px: int


def match_masks(marked: Bools, truth: Bools, *, full_turn: bool) -> Match:
    either, both = marked | truth, marked & truth
    used = np.asarray(either.any(axis=1))
    if not used.any():
        return Match(0, 0, 0, 0, 0)
    # Only the lines near marks matter. A full turn is cut open at a line far from any.
    near = np.convolve(np.tile(used, 3) if full_turn else np.pad(used, len(used)), np.ones(_GAP_PX), "same") > 0
    near = near[len(used) : 2 * len(used)]
    order = np.roll(np.arange(len(used)), -near.argmin() if full_turn else 0)
    rows = order[(near | np.roll(near, 1))[order]]
    defects, found = _regions(truth[rows], both[rows])
    regions, true_regions = _regions(marked[rows], both[rows])
    return Match(
        found, defects - found, regions - true_regions, int(np.count_nonzero(both)), int(np.count_nonzero(either))
    )


def _regions(mask: Bools, hits: Bools) -> tuple[int, int]:
    """How many regions there are, and how many of them hold a hit."""
    count, numbers = join_marks(mask)
    return count, len(np.unique(numbers[hits]))


def join_marks(mask: Bools) -> tuple[int, NDArray[np.int32]]:
    """How many defects the marks make, and the number of each, from 1, on and round its pixels."""
    count, numbers = cv2.connectedComponents(cv2.dilate(mask.view(np.uint8), np.ones((_GAP_PX, _GAP_PX), np.uint8)))
    return count - 1, np.asarray(numbers, np.int32)
