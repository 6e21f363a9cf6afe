"""What a model file says about itself. docs/model-file.md describes the format."""

import datetime
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from flawline.contract import ClassifierContract, SegmenterContract
from flawline.errors import Cause, FlawlineError, PartError
from flawline.mask import Bools

FORMAT_VERSION = 2
MIN_SIDE_PX = 80
"""The graph's padding must stay smaller than the scan."""
SIZE_MARGIN = 1.015

Probability = Annotated[float, Meta(gt=0, lt=1)]
Positive = Annotated[float, Meta(gt=0)]
Bits = Annotated[int, Meta(ge=9, le=16)] | None
"""How many bits of a 16-bit image file the camera uses."""
Index = slice | NDArray[np.int64]
ALL = slice(None)


@dataclass(frozen=True)
class Extent:
    """The sizes admitted along one axis, in pixels. Engines are tuned for `typical`."""

    min: int
    typical: int
    max: int

    def __post_init__(self) -> None:
        if not MIN_SIDE_PX <= self.min <= self.typical <= self.max:
            raise ValueError(f"expected {MIN_SIDE_PX} <= min <= typical <= max, got {self}")

    @classmethod
    def around(cls, sizes: Sequence[int]) -> Self:
        """A margin of 1.5 % for a fixed camera, which widens as the sizes vary."""
        low, high = min(sizes), max(sizes)
        margin = SIZE_MARGIN * (high / low) ** 0.25
        return cls(max(MIN_SIDE_PX, int(low / margin)), statistics.median_low(sizes), int(high * margin))

    def admits(self, size: int) -> bool:
        return self.min <= size <= self.max


@dataclass(frozen=True)
class Band:
    """Columns (`x`) or lines (`y`) to ignore. The bounds are a Python slice's: below zero counts from the end."""

    axis: Literal["x", "y"]
    start: int | None
    stop: int | None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([xy])=(-?\d{1,8})?:(-?\d{1,8})?", text.replace(" ", ""))
        if not match:
            raise FlawlineError(f"expected a band such as x=:80, x=-80: or y=100:140, got {text!r}")
        start, stop = (None if bound is None else int(bound) for bound in match.groups()[1:])
        return cls("x" if match[1] == "x" else "y", start, stop)

    def __str__(self) -> str:
        return f"{self.axis}={self.start or ''}:{'' if self.stop is None else self.stop}"


@dataclass(frozen=True)
class Geometry:
    width: Extent
    lines: Extent
    full_turn: bool = False
    px_per_mm: Positive | None = None
    ignored: tuple[Band, ...] = ()

    def judged(self, lines: int, width: int, rows: Index = ALL, columns: Index = ALL) -> Bools:
        """False on the ignored pixels among `rows` and `columns` of a scan."""
        return self.judged_along("y", lines)[rows, None] & self.judged_along("x", width)[columns]

    def judged_along(self, axis: Literal["x", "y"], size: int) -> Bools:
        kept = np.ones(size, bool)
        for band in self.ignored:
            if band.axis == axis:
                kept[band.start : band.stop] = False
        return kept

    def admits(self, lines: int, width: int) -> bool:
        return self.lines.admits(lines) and self.width.admits(width)

    def check(self, lines: int, width: int) -> None:
        if self.admits(lines, width):
            return
        advice = "it looks turned by 90°" if self.admits(width, lines) else "use a model trained on scans of this size"
        raise self.refusal(f"{width} px wide with {lines} lines", advice)

    def refusal(self, came: str, advice: str) -> PartError:
        return PartError(
            Cause.SCAN_SIZE,
            f"the scan is {came}, but the model admits {self.width.min} to {self.width.max} px "
            f"and {self.lines.min} to {self.lines.max} lines: {advice}",
        )


@dataclass(frozen=True)
class Calibration:
    """The threshold, and the held-out good scans from which it was set."""

    threshold: Probability
    false_rejects: Probability | None
    """The rate that was asked for. None where the threshold was set by hand."""
    good_scores: tuple[float, ...]


@dataclass(frozen=True)
class Exposure:
    """The extremes of the training scans, over short runs of lines. Levels and changes are in grey levels."""

    darkest: float
    brightest: float
    least_evenness: float
    """The level as a share of its scan's highest."""
    most_clipped: float
    """The share of pixels that are white."""
    least_change: float
    """The mean difference between neighbouring lines."""
    least_travel: float
    """By what share lines that are far apart differ more than neighbours do."""
    zone_levels: tuple[float, ...]
    zone_changes: tuple[float, ...]
    """The least level, as a share of the whole width's, and the least change in each eighth of the width."""
    repeats: bool
    """Whether any scan repeats a strip exactly."""


@dataclass(frozen=True)
class Looks:
    """Where a surface comes in several looks, a spoilt scan of one can lie between them, but is near none."""

    figures: tuple[tuple[float, ...], ...]
    """Of whole training scans."""
    below: tuple[float | None, ...]
    above: tuple[float | None, ...]
    """How far each figure may lie from that of one training scan. None where it is not checked."""


@dataclass(frozen=True)
class Capture:
    """What else a usable scan keeps to, with the margins included."""

    texture: dict[str, tuple[float | None, float | None]]
    """The lowest and the highest value of each figure that is checked, by "region.figure"."""
    looks: Looks | None
    shadows: tuple[float, float] | None
    usual_focus: tuple[float, float] | None
    """Along and across, in the training scans."""
    slowest_pace: float | None
    """None where the surface looks too much like noise to tell a short stall by it."""
    most_lost_rows: int
    most_copied_rows: int
    most_dead_columns: dict[str, int]
    """Side by side, by kind. A kind that is left out is not checked."""


@dataclass(frozen=True)
class KnownAnswer:
    """Two square patches that make up a defective scan, and what the trained network found in it."""

    good_patch: bytes
    defective_patch: bytes
    threshold: Probability
    score: float
    mask_runs: tuple[int, ...]


@dataclass(frozen=True)
class Origin:
    """Where a model came from, as far as that is known. It changes no result."""

    parent_sha256: str | None = None
    """Of the file that it was made from."""
    created: datetime.datetime | None = None
    author: str | None = None
    notes: dict[str, str] = field(default_factory=dict)
    """Such as how it was trained, and from which pretrained weights."""


@dataclass(frozen=True)
class Metadata:
    """A segmenter's."""

    name: str
    architecture: str
    """For people and for further training. An engine goes by `contract` alone."""
    contract: SegmenterContract
    geometry: Geometry
    calibration: Calibration
    exposure: Exposure
    known_answer: KnownAnswer
    min_defect_px: Positive
    blur_px: Positive
    bits: Bits
    trained_on: tuple[str, ...]
    calibrated_on: tuple[str, ...]
    """Fingerprints of scans, so that none of them is ever counted as evidence."""
    classifier: bytes | None = field(default=None, repr=False)
    """The whole file of the classifier that names its defects."""
    capture: Capture | None = None
    """None in a model of release 0.1.0, for which the engine derives what it can."""
    rules: str | None = None
    """The text of a rules file. This release applies none, and so refuses to inspect with such a model."""
    origin: Origin = field(default_factory=Origin)


@dataclass(frozen=True)
class ClassifierMetadata:
    name: str
    architecture: str
    contract: ClassifierContract
    labels: tuple[str, ...]
    min_confidence: Annotated[float, Meta(ge=0, lt=1)]
    """Under this, a patch is unknown."""
    known_patch: bytes = field(repr=False)
    known_confidences: tuple[float, ...]
    """What the trained network said of that fitted patch, and every engine must."""
    bits: Bits
    trained_on: tuple[str, ...]
    """Fingerprints of the images that it, or a generator of its images, learnt from."""
    origin: Origin = field(default_factory=Origin)
