"""What `train --start-from` takes over from the starting model, besides its network."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

from flawline.errors import FlawlineError
from flawline.metadata import Band, Metadata
from flawline_training.segmenters.options import Architecture, SegmenterOptions


class Droppable(StrEnum):
    """What can be inherited and has no value that means "none". Each is named as its option is."""

    PX_PER_MM = "px-per-mm"
    IGNORE = "ignore"
    BITS = "bits"
    CLASSIFIER = "classifier"


@dataclass(frozen=True)
class Given:
    """The options that a model remembers. None where the user said nothing."""

    architecture: Architecture | None = None
    false_rejects: float | None = None
    min_defect_px: float | None = None
    min_defect_mm: float | None = None
    px_per_mm: float | None = None
    full_turn: bool | None = None
    ignored: tuple[Band, ...] | None = None
    bits: int | None = None

    def over(self, base: SegmenterOptions) -> SegmenterOptions:
        px_per_mm = _either(self.px_per_mm, base.px_per_mm)
        return SegmenterOptions(
            architecture=_either(self.architecture, base.architecture),
            false_rejects=_either(self.false_rejects, base.false_rejects),
            min_defect_px=self._tolerance_px(base, px_per_mm),
            px_per_mm=px_per_mm,
            full_turn=_either(self.full_turn, base.full_turn),
            ignored=_either(self.ignored, base.ignored),
            bits=_either(self.bits, base.bits),
        )

    def _tolerance_px(self, base: SegmenterOptions, px_per_mm: float | None) -> float:
        if self.min_defect_mm is not None:
            if self.min_defect_px is not None or px_per_mm is None:
                raise FlawlineError("give either --min-defect-px, or --min-defect-mm with --px-per-mm")
            return self.min_defect_mm * px_per_mm
        if self.min_defect_px is not None:
            return self.min_defect_px
        # At a coarser scale, as many pixels would let longer marks pass.
        if px_per_mm and base.px_per_mm and 0 < px_per_mm < base.px_per_mm:
            return base.min_defect_px * px_per_mm / base.px_per_mm
        return base.min_defect_px


def options_of(metadata: Metadata, dropped: Collection[Droppable] = ()) -> SegmenterOptions:
    """Those with which the model was trained. A threshold that was set by hand suits only its own network."""
    geometry = metadata.geometry
    if metadata.architecture not in Architecture:
        raise FlawlineError(f"this release cannot train the architecture {metadata.architecture!r}: upgrade Flawline")
    return SegmenterOptions(
        architecture=Architecture(metadata.architecture),
        false_rejects=metadata.calibration.false_rejects or SegmenterOptions.false_rejects,
        min_defect_px=metadata.min_defect_px,
        px_per_mm=None if Droppable.PX_PER_MM in dropped else geometry.px_per_mm,
        full_turn=geometry.full_turn,
        ignored=() if Droppable.IGNORE in dropped else geometry.ignored,
        bits=None if Droppable.BITS in dropped else metadata.bits,
    )


def as_typed(options: SegmenterOptions) -> str:
    """The options that a model remembers, as on the command line."""
    words = [
        f"--architecture {options.architecture}",
        f"--false-rejects {options.false_rejects:g}",
        f"--min-defect-px {options.min_defect_px:g}",
        options.px_per_mm and f"--px-per-mm {options.px_per_mm:g}",
        options.full_turn and "--full-turn",
        *(f"--ignore {band}" for band in options.ignored),
        options.bits and f"--bits {options.bits}",
    ]
    return " ".join(str(word) for word in words if word)


def _either[T](given: T | None, otherwise: T) -> T:
    return otherwise if given is None else given
