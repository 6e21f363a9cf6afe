"""Choosing the good scans that set the threshold and are not learnt from."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from flawline.errors import FlawlineError
from flawline.scan import Floats, Pixels
from flawline_training.calibration import MIN_SCANS
from flawline_training.dataset import Scan

_SHARE, _MOST = 0.2, 299
"""299 scans can prove a false-reject rate of 1 %."""
_THUMBNAIL_PX = 64
_SAME_PART = 0.2
"""Thumbnails of different parts correlate by under 0.1."""


def hold_out(rng: np.random.Generator, scans: Sequence[Scan], seen: set[str]) -> tuple[list[Scan], list[Scan]]:
    """The scans to learn from, and those to hold out, which no earlier training may have `seen`.

    Scans of one part stay together. A network is quiet on a part that it knows, which would set the threshold too low.
    """
    fresh = np.array([scan.fingerprint not in seen for scan in scans])
    if fresh.sum() < MIN_SCANS:
        raise FlawlineError(f"the threshold needs at least {MIN_SCANS} scans that are new to the starting model")
    wanted = min(max(MIN_SCANS, round(_SHARE * len(scans)), min(5, len(scans) // 4)), _MOST)
    parts = _parts([scan.pixels for scan in scans])
    sizes = np.bincount(parts)[parts]
    # Whole parts in a random order, and last those too large to hold out whole.
    order = np.lexsort((rng.permutation(len(scans))[parts], sizes > wanted))
    order = order[fresh[order]]
    last = order[:wanted][-1]
    chosen = {*order[:wanted], *(order[parts[order] == parts[last]] if sizes[last] <= wanted else ())}
    return [s for i, s in enumerate(scans) if i not in chosen], [s for i, s in enumerate(scans) if i in chosen]


def _parts(scans: Sequence[Pixels]) -> NDArray[np.int32]:
    """A number for each scan, shared by those that show the same surface at any exposure."""
    patterns = np.stack([_pattern(scan) for scan in scans])
    patterns -= patterns.mean(axis=0)
    patterns /= np.linalg.norm(patterns, axis=1, keepdims=True) + 1e-6
    return np.asarray(connected_components(patterns @ patterns.T > _SAME_PART)[1], np.int32)


def _pattern(scan: Pixels) -> Floats:
    """Where the surface is lighter or darker than round about, less the stripes that all parts have."""
    thumbnail = cv2.resize(scan, (_THUMBNAIL_PX, _THUMBNAIL_PX), interpolation=cv2.INTER_AREA).astype(np.float32)
    detail = np.log(thumbnail + 8)
    detail -= cv2.GaussianBlur(detail, (0, 0), 2)
    for axis in (1, 0):
        detail -= np.median(detail, axis, keepdims=True)
    return np.asarray(np.sign(detail).ravel(), np.float32)
