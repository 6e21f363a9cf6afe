"""Choosing the good scans that set the threshold and are not learnt from."""

from collections.abc import Sequence

import numpy as np

from flawline.errors import FlawlineError
from flawline_training.data.dataset import Scan
from flawline_training.data.items import STRICT
from flawline_training.segmenters.calibration import MIN_SCANS

_SHARE, _MOST = 0.2, 299
"""299 scans can prove a false-reject rate of 1 %."""


def hold_out(rng: np.random.Generator, scans: Sequence[Scan], seen: set[str]) -> tuple[list[Scan], list[Scan]]:
    """The scans to learn from, and those to hold out, which no starting model or generator may have `seen`.

    Scans of one part stay together. A network is quiet on a part that it knows, which would set the threshold too low.
    """
    fresh = np.array([scan.fingerprint not in seen for scan in scans])
    if fresh.sum() < MIN_SCANS:
        raise FlawlineError(
            f"the threshold needs at least {MIN_SCANS} scans that no starting model or generator has seen"
        )
    wanted = min(max(MIN_SCANS, round(_SHARE * len(scans)), min(5, len(scans) // 4)), _MOST)
    parts = STRICT.number_items([STRICT.pattern_of(scan.pixels) for scan in scans])
    sizes = np.bincount(parts)[parts]
    # Whole parts in a random order, and last those too large to hold out whole.
    order = np.lexsort((rng.permutation(len(scans))[parts], sizes > wanted))
    order = order[fresh[order]]
    last = order[:wanted][-1]
    chosen = {*order[:wanted], *(order[parts[order] == parts[last]] if sizes[last] <= wanted else ())}
    return [s for i, s in enumerate(scans) if i not in chosen], [s for i, s in enumerate(scans) if i in chosen]
