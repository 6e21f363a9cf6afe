"""What a user can choose about generating images."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from flawline_training.option_checks import check_positive

if TYPE_CHECKING:
    from flawline_training.data.examples import Example


class Method(StrEnum):
    CLASSICAL = "classical"
    PIX2PIX = "pix2pix"
    CYCLEGAN = "cyclegan"

    @classmethod
    def possible(cls, examples: Sequence[Example]) -> list[Method]:
        masked = any(example.mask is not None for example in examples)
        return [method for method in cls if masked or method is not cls.PIX2PIX]


class GeneratorSize(StrEnum):
    SMALL = "small"
    PAPER = "paper"

    @property
    def side_px(self) -> int:
        return 256 if self is GeneratorSize.PAPER else 128


@dataclass(frozen=True)
class GeneratorOptions:
    methods: tuple[Method, ...]
    count: int = 100
    """For each class and method."""
    size: GeneratorSize = GeneratorSize.SMALL
    minutes: float | None = None
    steps: int | None = None
    """Both for each generator."""
    seed: int = 0

    def __post_init__(self) -> None:
        check_positive({"count": self.count, "minutes": self.minutes, "steps": self.steps})
