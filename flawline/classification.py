"""What a classifier says about a patch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

UNKNOWN = "unknown"
GOOD = "good"
"""The name of the class, and of the folder, that holds sound surface."""
MAX_BATCH = 1024
"""The most patches in one call."""


@dataclass(frozen=True)
class Classification:
    label: str = UNKNOWN
    confidence: float = 0.0
    """The highest of `confidences`, also where that is too low for a label."""
    confidences: Mapping[str, float] = field(default_factory=dict)
    """By label."""
    error: str | None = None


@dataclass(frozen=True)
class ClassifierInfo:
    """A classifier as it is being served. One that is attached to a segmenter has that one's name."""

    name: str
    sha256: str
    backend: str
    device: str
    precision: str
    architecture: str
    labels: tuple[str, ...]
    min_confidence: float
    bits: int | None
