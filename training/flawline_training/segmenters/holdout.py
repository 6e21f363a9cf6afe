"""Choosing the good scans that set the threshold and are not learnt from."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from flawline.errors import FlawlineError
from flawline_training.data.dataset import Scan
from flawline_training.data.items import STRICT
from flawline_training.segmenters.calibration import MIN_SCANS

_SHARE = 0.2
_MOST_SCANS = 299
"""Enough to prove a false-reject rate of 1 %."""
_SMALL_SET_SCANS = 5
"""A set whose share is fewer gives this many, as long as that is at most a quarter of it."""


def hold_out(rng: np.random.Generator, scans: Sequence[Scan], seen: set[str]) -> tuple[list[Scan], list[Scan]]:
    """The scans to learn from, and those to hold out, which no starting model or generator may have `seen`.

    Scans of one item stay together. A network is quiet on an item that it knows, which would set the threshold too low.
    """
    unseen = [index for index, scan in enumerate(scans) if scan.fingerprint not in seen]
    if len(unseen) < MIN_SCANS:
        raise FlawlineError(
            f"the threshold needs at least {MIN_SCANS} scans that no starting model or generator has seen"
        )
    item_of_scan = STRICT.number_items([STRICT.pattern_of(scan.pixels) for scan in scans]).tolist()
    chosen = _choose_by_item(rng, unseen, item_of_scan, _wanted_count(len(scans)))
    learnt = [scan for index, scan in enumerate(scans) if index not in chosen]
    held_out = [scan for index, scan in enumerate(scans) if index in chosen]
    return learnt, held_out


def _wanted_count(total: int) -> int:
    usual = round(_SHARE * total)
    for_small_set = min(_SMALL_SET_SCANS, total // 4)
    return min(max(usual, for_small_set, MIN_SCANS), _MOST_SCANS)


def _choose_by_item(
    rng: np.random.Generator, candidates: Sequence[int], item_of_scan: Sequence[int], wanted: int
) -> set[int]:
    """Whole items in a random order, until there are enough scans. Scans are given by their indices.

    An item with more scans than are wanted comes last, and is the only kind that is ever cut in two.
    """
    item_sizes = Counter(item_of_scan)
    random_rank = rng.permutation(len(item_of_scan))
    candidates_by_item = defaultdict[int, list[int]](list)
    for index in candidates:
        candidates_by_item[item_of_scan[index]].append(index)

    def is_too_large(item: int) -> bool:
        return item_sizes[item] > wanted

    chosen = set[int]()
    for item in sorted(candidates_by_item, key=lambda item: (is_too_large(item), random_rank[item])):
        missing = wanted - len(chosen)
        if missing <= 0:
            break
        indices = candidates_by_item[item]
        chosen.update(indices[:missing] if is_too_large(item) else indices)
    return chosen
