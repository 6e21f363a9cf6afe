"""What a classifier says about a patch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from flawline.errors import PartError
from flawline.served import ServedInfo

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
class ClassifierInfo(ServedInfo):
    """A classifier as it is being served. One that is attached to a segmenter has that one's name."""

    labels: tuple[str, ...]
    min_confidence: float
    bits: int | None


def classify_valid[Patch](
    patches: Sequence[Patch | PartError], classify: Callable[[list[Patch]], Iterable[Classification]]
) -> list[Classification]:
    """One answer for each entry, in order. An error keeps its place, and `classify` gets the rest, if any."""
    valid = [patch for patch in patches if not isinstance(patch, PartError)]
    answers = iter(classify(valid) if valid else ())
    return [Classification(error=str(patch)) if isinstance(patch, PartError) else next(answers) for patch in patches]
