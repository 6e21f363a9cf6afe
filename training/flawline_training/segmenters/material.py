"""What a recipe learns from."""

from collections.abc import Sequence
from dataclasses import dataclass

from flawline.mask import Bools
from flawline.metadata import Geometry
from flawline.scan import Pixels


@dataclass(frozen=True)
class Labelled:
    """A grey scan or patch with real or generated defects."""

    pixels: Pixels
    mask: Bools
    sources: frozenset[str] = frozenset()
    """Fingerprints of the images that generators saw."""


@dataclass(frozen=True)
class Material:
    good: Sequence[Pixels]
    """Grey."""
    defective: Sequence[Labelled]
    geometry: Geometry
    min_defect_px: float
