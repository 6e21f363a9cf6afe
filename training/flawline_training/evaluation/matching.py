"""Comparing a result's mask with the true one, as the paper counts: pixel by pixel, and defect by defect."""

from dataclasses import dataclass

import numpy as np

from flawline.mask import Bools
from flawline_engine.inspection.defects import number_defects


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
    defects, found = _count_defects(truth, marked, full_turn)
    regions, true_regions = _count_defects(marked, truth, full_turn)
    shared_px, union_px = (int(np.count_nonzero(pixels)) for pixels in (marked & truth, marked | truth))
    return Match(found, defects - found, regions - true_regions, shared_px, union_px)


def _count_defects(mask: Bools, other: Bools, full_turn: bool) -> tuple[int, int]:
    """How many there are in `mask`, and how many of them share a pixel with `other`."""
    numbers = number_defects(mask, wraps=full_turn)
    return len(np.unique(numbers)), len(np.unique(numbers[other[mask]]))
