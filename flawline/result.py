"""The one answer that each part gets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Self

from flawline.classification import UNKNOWN
from flawline.errors import Cause, PartError
from flawline.mask import Bools, Mask
from flawline.metadata import Geometry
from flawline.served import ServedInfo

MAX_DEFECTS = 20_000
"""The most defects that a result lists, so that it fits a default gRPC message."""


class Verdict(StrEnum):
    OK = "OK"
    NOK = "NOK"
    ERROR = "ERROR"


@dataclass(frozen=True)
class Defect:
    """Marks that belong together. Across the seam of a full turn, `y + height` passes the last line."""

    x: int
    y: int
    width: int
    height: int
    area_px: int
    peak_score: float
    width_mm: float | None = None
    height_mm: float | None = None
    area_mm2: float | None = None
    kind: str | None = None
    """A label of the model's classifier, or "unknown". None if the model has no classifier."""
    confidence: float | None = None

    def caption(self) -> str:
        """Its kind, for people."""
        sure = self.confidence is not None and self.kind != UNKNOWN
        return f"{self.kind} {self.confidence:.0%}" if sure else self.kind or ""


@dataclass(frozen=True)
class ModelInfo(ServedInfo):
    """A model as it is being served."""

    threshold: float
    geometry: Geometry
    bits: int | None
    demo: bool
    """The shipped model, under any name and with any threshold."""


@dataclass(frozen=True, eq=False)
class Result:
    """`defects` lists the strongest first. An ERROR has a NaN score, no mask, a cause and a message."""

    part_id: str
    verdict: Verdict
    score: float = math.nan
    threshold: float = math.nan
    defects: tuple[Defect, ...] = ()
    defect_count: int = 0
    mask_runs: Mask | None = field(default=None, repr=False)
    cause: Cause | None = None
    error: str | None = None
    model: str = ""
    model_sha256: str = ""
    backend: str = ""
    timings_ms: Mapping[str, float] = field(default_factory=dict)
    deadline_ms: float | None = None
    brightness: float | None = None
    """The scan's mean grey level."""
    focus: float | None = None
    """1 is as sharp as the training scans usually are. A scan that is refused for its blur has it too."""

    @classmethod
    def failed(cls, part_id: str, error: PartError, model: ModelInfo | None = None) -> Self:
        return cls(
            part_id,
            Verdict.ERROR,
            cause=error.cause,
            error=str(error),
            model=model.name if model else "",
            model_sha256=model.sha256 if model else "",
            backend=model.backend if model else "",
        )

    def overruled(self, error: PartError) -> Self:
        """The ERROR that takes this result's place."""
        return replace(
            self.failed(self.part_id, error),
            model=self.model,
            model_sha256=self.model_sha256,
            backend=self.backend,
            timings_ms=self.timings_ms,
            deadline_ms=self.deadline_ms,
        )

    @cached_property
    def mask(self) -> Bools | None:
        """(lines, width), True on defects."""
        return None if self.mask_runs is None else self.mask_runs.to_array()

    def __bool__(self) -> bool:
        # Otherwise `if client.inspect(pixels):` would pass every part.
        raise TypeError('a result is neither true nor false: test `result.verdict == "OK"`')


@dataclass(frozen=True)
class Section:
    """Consecutive lines of an endless web. A defect's `y` counts from the web's first line, the mask from here."""

    first_line: int
    lines: int
    result: Result
