"""Measuring a model on a test set, through the engine that serves it."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy import stats
from sklearn import metrics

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
_FOREIGN = Cause.SCAN_SIZE, Cause.IMPLAUSIBLE_SCAN
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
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
class Run:
    outcomes: list[Outcome]
    left_out: list[Path]
    """The files that the model was trained or calibrated on."""
    bits: int | None
    """With which the files were read."""


@dataclass(frozen=True)
class Rate:
    """With its 95 % Clopper-Pearson interval."""

    count: int
    of: int
    rate: float
    low: float
    high: float

    @classmethod
    def measure(cls, events: Iterable[bool]) -> Self | None:
        if not (flags := list(events)):
            return None
        low, high = stats.binomtest(sum(flags), len(flags)).proportion_ci()
        return cls(sum(flags), len(flags), sum(flags) / len(flags), float(low), float(high))

    def __str__(self) -> str:
        return f"{self.rate:.1%} ({self.count} of {self.of}; {self.low:.1%} to {self.high:.1%})"


@dataclass(frozen=True)
class Figures:
    """For the good scans and a set of defective ones. A figure that the scans cannot give is None."""

    auroc: float | None = None
    average_precision: float | None = None
    false_rejects: Rate | None = None
    """Good scans that are NOK or ERROR."""
    recall: Rate | None = None
    """Defective scans that are NOK."""
    recall_on_defect: Rate | None = None
    """NOK with the mask on a true defect, among the scans that have masks."""
    escapes: Rate | None = None
    """Defective scans that are OK."""
    not_inspected: Rate | None = None
    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0
    f1: float | None = None
    iou: float | None = None
    """Over all pixels of all scans, as in the paper."""


@dataclass(frozen=True)
class Evaluation:
    model: str
    model_sha256: str
    backend: str
    threshold: float
    overall: Figures
    by_kind: dict[str, Figures]
    errors: dict[str, str]
    """Why, for each file that could not be inspected."""
    left_out: list[str]
    """The files that the model was trained or calibrated on."""
    mismatch: str | None
    """Set where most scans could not be inspected, so that the figures do not describe the model."""


def inspect_dataset(
    inspector: Inspector, dataset: Path, bits: int | None = None, progress: Callable[[float], None] = lambda _: None
) -> Run:
    metadata, tests = inspector.model.metadata, cases_to_test(dataset)
    paths, seen = [case.path for case in tests], {*metadata.trained_on, *metadata.calibrated_on}
    run = Run([], [], settle_bits(paths, bits or metadata.bits))
    for done, (case, reading) in enumerate(zip(tests, read_ahead(paths, run.bits), strict=True), 1):
        if outcome := _outcome(inspector, case, reading, seen):
            run.outcomes.append(outcome)
        else:
            run.left_out.append(case.path)
        progress(done / len(tests))
    if not run.outcomes:
        raise FlawlineError(f"the model was trained or calibrated on every test scan in {dataset}")
    if unmasked := sum(case.kind != GOOD and not case.mask_paths for case in tests):
        _log.warning("%d defective scans have no mask, and count towards the image figures only", unmasked)
    return run


def _outcome(inspector: Inspector, case: Case, reading: Future[Pixels], seen: set[str]) -> Outcome | None:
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
        return Outcome(case, result, _FALSE_REJECT)
    if truth is None:
        return Outcome(case, result, None)
    marked = np.zeros_like(truth) if result.mask_runs is None else result.mask_runs.to_array()
    return Outcome(case, result, match_masks(marked, truth, full_turn=inspector.info.geometry.full_turn))


def summarise(inspector: Inspector, run: Run) -> Evaluation:
    info, outcomes = inspector.info, run.outcomes
    good = [outcome for outcome in outcomes if outcome.is_good]
    defective = [outcome for outcome in outcomes if not outcome.is_good]
    errors = [outcome for outcome in outcomes if outcome.is_error]
    overall, by_kind = Figures(not_inspected=Rate.measure(outcome.is_error for outcome in outcomes)), {}
    if len(errors) < len(outcomes):
        overall = _figures(good, defective, counted=outcomes)
        for kind in sorted({outcome.case.kind for outcome in defective}):
            chosen = [outcome for outcome in defective if outcome.case.kind == kind]
            by_kind[kind] = _figures(good, chosen, counted=chosen)
    return Evaluation(
        info.name,
        info.sha256,
        f"{info.backend} ({info.precision})",
        info.threshold,
        overall,
        by_kind,
        {str(outcome.case.path): str(outcome.result.error) for outcome in errors},
        [str(path) for path in run.left_out],
        _mismatch(info.name, errors, len(outcomes)) if len(errors) > len(outcomes) / 2 else None,
    )


def _mismatch(model: str, errors: Sequence[Outcome], total: int) -> str:
    [(cause, _)] = Counter(outcome.result.cause for outcome in errors).most_common(1)
    example = next(outcome for outcome in errors if outcome.result.cause is cause)
    text = f"{model} could not inspect {len(errors)} of the {total} scans"
    if cause in _FOREIGN:
        text += ": it is the wrong model for them, or they were captured unlike its training scans"
    return f"{text}. For {example.case.path.name}: {example.result.error}"


def _figures(good: Sequence[Outcome], defective: Sequence[Outcome], counted: Sequence[Outcome]) -> Figures:
    ranking = [False] * len(good) + [True] * len(defective), [outcome.rank for outcome in (*good, *defective)]
    matches = [outcome.match for outcome in counted if outcome.match]
    found, missed, false, shared_px, union_px = (
        sum(getattr(match, name) for match in matches) for name in ("found", "missed", "false", "shared_px", "union_px")
    )
    return Figures(
        auroc=float(metrics.roc_auc_score(*ranking)) if good and defective else None,
        average_precision=float(metrics.average_precision_score(*ranking)) if good and defective else None,
        false_rejects=Rate.measure(not outcome.is_right for outcome in good),
        recall=Rate.measure(outcome.is_right for outcome in defective),
        recall_on_defect=Rate.measure(o.is_right and o.match.found > 0 for o in defective if o.match),
        escapes=Rate.measure(outcome.result.verdict is Verdict.OK for outcome in defective),
        not_inspected=Rate.measure(outcome.is_error for outcome in counted),
        true_positives=found,
        false_positives=false,
        false_negatives=missed,
        f1=2 * found / (2 * found + false + missed) if found + missed else None,
        iou=shared_px / union_px if found + missed else None,
    )


def table(evaluation: Evaluation) -> list[list[str]]:
    """A header, a row for all defects and a row for each kind, for the terminal and the report alike."""

    def row(name: str, f: Figures) -> list[str]:
        auroc, ap, f1, iou = ("-" if x is None else f"{x:.3f}" for x in (f.auroc, f.average_precision, f.f1, f.iou))
        rates = (f"{rate.count}/{rate.of}" if rate else "-" for rate in (f.recall, f.recall_on_defect, f.not_inspected))
        return [
            name,
            auroc,
            ap,
            *rates,
            *map(str, (f.true_positives, f.false_positives, f.false_negatives)),
            f1,
            iou,
        ]

    header = ["Kind", "AUROC", "AP", "Found", "On defect", "ERROR", "TP", "FP", "FN", "F1", "IoU"]
    return [header, row("all", evaluation.overall), *(row(*kind) for kind in evaluation.by_kind.items())]


def headlines(evaluation: Evaluation) -> list[tuple[str, Rate]]:
    overall = evaluation.overall
    rates = {
        "Good scans rejected (NOK or ERROR)": overall.false_rejects,
        "Defective scans found (NOK)": overall.recall,
        "Found with the mask on the defect": overall.recall_on_defect,
        "Defective scans passed (OK)": overall.escapes,
        "All scans not inspected (ERROR)": overall.not_inspected,
    }
    return [(name, rate) for name, rate in rates.items() if rate]
