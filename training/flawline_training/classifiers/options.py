"""What a user can choose about training a classifier."""

from dataclasses import dataclass
from enum import StrEnum

from flawline.errors import FlawlineError
from flawline_training.option_checks import check_positive


class Architecture(StrEnum):
    SURFNET = "surfnet"
    FASTINF = "fastinf"
    MULTIVIS = "multivis"


class Recipe(StrEnum):
    TUNED = "tuned"
    PAPER = "paper"


class Augmentation(StrEnum):
    AUTO = "auto"
    """Neural for few defects with masks and a good class, and otherwise classical."""
    NONE = "none"
    CLASSICAL = "classical"
    NEURAL = "neural"
    """Classical, and generators that are trained on the same examples."""


@dataclass(frozen=True)
class ClassifierOptions:
    architecture: Architecture = Architecture.SURFNET
    recipe: Recipe = Recipe.TUNED
    augmentation: Augmentation = Augmentation.AUTO
    minutes: float | None = None
    steps: int | None = None
    seed: int = 0
    min_confidence: float = 0.8
    bits: int | None = None

    def __post_init__(self) -> None:
        check_positive({"minutes": self.minutes, "steps": self.steps})
        if not 0 <= self.min_confidence < 1:
            raise FlawlineError(f"--min-confidence is a share from 0 to under 1, got {self.min_confidence}")
