"""Recognising images of one physical item, which must never be on both sides of a split."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import radius_neighbors_graph

from flawline.scan import Pixels

Pattern = NDArray[np.int8]


@dataclass(frozen=True)
class Likeness:
    thumbnail_px: int
    correlation: float
    """Thumbnails of different items stay well under this."""

    def pattern_of(self, scan: Pixels) -> Pattern:
        """Where the surface is lighter or darker than round about, less the stripes that all items have."""
        thumbnail = cv2.resize(scan, (self.thumbnail_px,) * 2, interpolation=cv2.INTER_AREA).astype(np.float32)
        detail = np.log(thumbnail + 8)
        detail -= cv2.GaussianBlur(detail, (0, 0), 2)
        for axis in (1, 0):
            detail -= np.median(detail, axis, keepdims=True)
        return np.asarray(np.sign(detail).ravel(), np.int8)

    def number_items(self, patterns: Sequence[Pattern]) -> NDArray[np.int32]:
        """A number for each pattern, shared by those that show the same surface at any exposure."""
        centred = np.array(patterns, np.float32)
        centred -= centred.mean(axis=0)
        alike = radius_neighbors_graph(centred, 1 - self.correlation, metric="cosine", include_self=True)
        return np.asarray(connected_components(alike)[1], np.int32)


STRICT = Likeness(64, 0.2)
TOLERANT = Likeness(32, 0.25)
"""It also finds views that are a little shifted, but among many images it can chain different items together."""
