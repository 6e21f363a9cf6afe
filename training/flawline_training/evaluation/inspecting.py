"""Inspecting a test set through the engine that serves the model, and setting each result beside the truth."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flawline.classification import GOOD
from flawline.errors import Cause, FlawlineError, PartError
from flawline.images import read_ahead, settle_bits
from flawline.result import Result, Verdict
from flawline.scan import Pixels, fingerprint, to_grey
from flawline_engine.inspection.inspector import Inspector
from flawline_training.data.dataset import cases_to_test, read_mask
from flawline_training.data.layout import Case
from flawline_training.data.masks import is_drawing, unknown_mask
from flawline_training.evaluation.matching import Match, match_masks

_FALSE_REJECT = Match(found=0, missed=0, false=1, shared_px=0, union_px=0)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InspectedScan:
    """An ERROR is the wrong answer for a good scan and for a defective one alike, so it never improves a figure."""

    case: Case
    result: Result
    match: Match | None
    """None where a defective scan has no mask."""

    @property
    def is_good(self) -> bool:
        return self.case.kind == GOOD

    @property
    def is_error(self) -> bool:
        return self.result.verdict is Verdict.ERROR

    @property
    def is_right(self) -> bool:
        return self.result.verdict is (Verdict.OK if self.is_good else Verdict.NOK)

    @property
    def rank(self) -> float:
        """The score. An ERROR lies beyond all scores, on the wrong side of any threshold."""
        if self.is_error:
            return 2.0 if self.is_good else -1.0
        return self.result.score


@dataclass(frozen=True)
class InspectedSet:
    scans: list[InspectedScan]
    left_out: list[Path]
    """The files that the model was trained or calibrated on."""
    bits: int | None
    """With which the files were read."""


def inspect_dataset(
    inspector: Inspector, dataset: Path, bits: int | None = None, progress: Callable[[float], None] = lambda _: None
) -> InspectedSet:
    metadata, tests = inspector.model.metadata, cases_to_test(dataset)
    paths, seen = [case.path for case in tests], {*metadata.trained_on, *metadata.calibrated_on}
    inspected = InspectedSet([], [], settle_bits(paths, bits or metadata.bits))
    for done, (case, reading) in enumerate(zip(tests, read_ahead(paths, inspected.bits), strict=True), 1):
        if scan := _inspect_case(inspector, case, reading, seen):
            inspected.scans.append(scan)
        else:
            inspected.left_out.append(case.path)
        progress(done / len(tests))
    if not inspected.scans:
        raise FlawlineError(f"the model was trained or calibrated on every test scan in {dataset}")
    if unmasked := sum(case.kind != GOOD and not case.mask_paths for case in tests):
        _log.warning("%d defective scans have no mask, and count towards the image figures only", unmasked)
    return inspected


def _inspect_case(inspector: Inspector, case: Case, reading: Future[Pixels], seen: set[str]) -> InspectedScan | None:
    """None for a scan that the model has `seen`."""
    try:
        pixels = to_grey(reading.result())
    except PartError as error:
        # A black frame is the same ERROR in 16 bits as in 8. A damaged file is the data set's fault.
        if error.cause is not Cause.IMPLAUSIBLE_SCAN:
            raise
        result, truth = Result.failed(str(case.path), error), read_mask(case, None)
    else:
        if fingerprint(pixels) in seen:
            return None
        if not case.mask_paths and is_drawing(pixels):
            raise unknown_mask(case.path)
        result, truth = inspector.inspect(pixels), read_mask(case, pixels.shape)
    if result.mask_runs is None and case.kind == GOOD:
        return InspectedScan(case, result, _FALSE_REJECT)
    if truth is None:
        return InspectedScan(case, result, None)
    marked = np.zeros_like(truth) if result.mask_runs is None else result.mask_runs.to_array()
    return InspectedScan(case, result, match_masks(marked, truth, full_turn=inspector.info.geometry.full_turn))
