"""Recognising images of one physical item, which must never be on both sides of a split."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import radius_neighbors_graph

from flawline.scan import Pixels

Pattern = NDArray[np.int8]
_LARGEST_ITEM = 12
"""More images than this, and over a fifth of their class, share a design or a material, and not an item."""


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


@dataclass(frozen=True)
class ImageTraits:
    """What tells which item an image shows."""

    subfolder: Path | None
    """Within its class's folder."""
    tolerant: Pattern
    strict: Pattern

    @classmethod
    def of(cls, grey: Pixels, subfolder: Path | None) -> Self:
        return cls(subfolder, TOLERANT.pattern_of(grey), STRICT.pattern_of(grey))


def items_in_class(images: Sequence[ImageTraits]) -> list[int]:
    """A number for each image of one class, shared by those of one item.

    An item is a subfolder, or else a set of images that look alike, or else one image. The first of these counts that
    is small enough to be an item.
    """
    groupings: dict[str, Sequence[Hashable]] = {
        "subfolder": [image.subfolder for image in images],
        "tolerant": TOLERANT.number_items([image.tolerant for image in images]).tolist(),
        "strict": STRICT.number_items([image.strict for image in images]).tolist(),
    }
    sizes = {name: Counter(groups) for name, groups in groupings.items()}
    largest = max(_LARGEST_ITEM, len(images) // 5)

    def item_of(index: int) -> tuple[str, Hashable]:
        for name, groups in groupings.items():
            if groups[index] is not None and sizes[name][groups[index]] <= largest:
                return name, groups[index]
        return "alone", index

    numbers = dict[tuple[str, Hashable], int]()
    return [numbers.setdefault(item_of(index), len(numbers)) for index in range(len(images))]
