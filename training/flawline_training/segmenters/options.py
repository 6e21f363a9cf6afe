"""What a user can choose about training."""

from dataclasses import dataclass
from enum import StrEnum

from flawline.errors import FlawlineError
from flawline.metadata import Band
from flawline_training.option_checks import check_positive

MIN_DEFECT_RANGE_PX = 3, 64
"""Below this a mark cannot be told from noise. Above it, the network cannot see both ends of one."""


class Architecture(StrEnum):
    LEAN = "lean"
    PAPER = "paper"


@dataclass(frozen=True)
class SegmenterOptions:
    architecture: Architecture = Architecture.LEAN
    minutes: float | None = None
    steps: int | None = None
    seed: int = 0
    false_rejects: float = 0.01
    min_defect_px: float = 10
    px_per_mm: float | None = None
    full_turn: bool = False
    ignored: tuple[Band, ...] = ()
    bits: int | None = None

    def __post_init__(self) -> None:
        low, high = MIN_DEFECT_RANGE_PX
        if not low <= self.min_defect_px <= high:
            raise FlawlineError(
                f"the smallest defect must be {low} to {high} px long, got {self.min_defect_px:g} px: "
                "scan at a resolution that suits the tolerance"
            )
        if not 0 < self.false_rejects < 0.5:
            raise FlawlineError(f"--false-rejects is a share between 0 and 0.5, such as 0.01: got {self.false_rejects}")
        check_positive({"minutes": self.minutes, "steps": self.steps, "px-per-mm": self.px_per_mm})
