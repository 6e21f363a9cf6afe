"""Measuring a model on a test set, through the engine that serves it."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from scipy import stats
from sklearn import metrics

from flawline.classification import GOOD
from flawline.errors import FlawlineError
from flawline.images import read_ahead
from flawline.result import Result, Verdict
from flawline.scan import fingerprint
from flawline_engine.inspector import Inspector
from flawline_training.dataset import Case, cases, read_mask
from flawline_training.matching import Match, match_masks

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    case: Case
    result: Result
    match: Match | None
    """None where the scan has no mask, or could not be inspected."""

    @property
    def rejected(self) -> bool:
        return self.result.verdict is not Verdict.OK

    @property
    def rank(self) -> float:
        """An ERROR is ejected at any threshold, so it ranks above every score."""
        return 1.0 if self.result.verdict is Verdict.ERROR else self.result.score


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

    auroc: float | None
    average_precision: float | None
    false_rejects: Rate | None
    recall: Rate | None
    recall_on_defect: Rate | None
    """Rejected with the mask on a true defect, among the scans that have masks."""
    true_positives: int
    false_positives: int
    false_negatives: int
    f1: float | None
    iou: float | None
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
    """Why, for each file that could not be inspected. Those count as rejected, but never as found."""
    left_out: list[str]
    """The files that the model was trained or calibrated on."""


def inspect_dataset(
    inspector: Inspector, dataset: Path, progress: Callable[[float], None] = lambda _: None
) -> tuple[list[Outcome], list[Path]]:
    """The outcomes for `test/`, and the files that were left out."""
    if not (dataset / "test").is_dir():
        raise FlawlineError(f"{dataset} has no test/ folder: expected test/good/ and test/KIND/")
    metadata, tests = inspector.model.metadata, cases(dataset / "test", dataset)
    seen = {*metadata.trained_on, *metadata.calibrated_on}
    outcomes, left_out = [], []
    for done, (case, reading) in enumerate(
        zip(tests, read_ahead([case.path for case in tests], metadata.bits), strict=True), 1
    ):
        pixels = reading.result()
        if fingerprint(pixels) in seen:
            left_out.append(case.path)
        else:
            result, truth, match = inspector.inspect(pixels), read_mask(case, pixels.shape), None
            if result.mask_runs is not None and truth is not None:
                match = match_masks(result.mask_runs.to_array(), truth, full_turn=metadata.geometry.full_turn)
            outcomes.append(Outcome(case, result, match))
        progress(done / len(tests))
    if not outcomes:
        raise FlawlineError(f"the model was trained or calibrated on every scan in {dataset / 'test'}")
    if unmasked := sum(case.kind != GOOD and case.mask_path is None for case in tests):
        _log.warning("%d defective scans have no mask, and count towards the image figures only", unmasked)
    return outcomes, left_out


def summarise(inspector: Inspector, outcomes: Sequence[Outcome], left_out: Sequence[Path]) -> Evaluation:
    good = [outcome for outcome in outcomes if outcome.case.kind == GOOD]
    defective = [outcome for outcome in outcomes if outcome.case.kind != GOOD]
    by_kind = {}
    for kind in sorted({outcome.case.kind for outcome in defective}):
        chosen = [outcome for outcome in defective if outcome.case.kind == kind]
        by_kind[kind] = _figures(good, chosen, counted=chosen)
    info = inspector.info
    return Evaluation(
        info.name,
        info.sha256,
        f"{info.backend} ({info.precision})",
        info.threshold,
        _figures(good, defective, counted=outcomes),
        by_kind,
        {str(outcome.case.path): outcome.result.error for outcome in outcomes if outcome.result.error},
        [str(path) for path in left_out],
    )


def _figures(good: Sequence[Outcome], defective: Sequence[Outcome], counted: Sequence[Outcome]) -> Figures:
    ranking = [False] * len(good) + [True] * len(defective), [outcome.rank for outcome in (*good, *defective)]
    matches = [outcome.match for outcome in counted if outcome.match]
    found, missed, false, shared_px, union_px = (
        sum(getattr(match, name) for match in matches) for name in ("found", "missed", "false", "shared_px", "union_px")
    )
    return Figures(
        auroc=float(metrics.roc_auc_score(*ranking)) if good and defective else None,
        average_precision=float(metrics.average_precision_score(*ranking)) if good and defective else None,
        false_rejects=Rate.measure(outcome.rejected for outcome in good),
        recall=Rate.measure(outcome.rejected for outcome in defective),
        recall_on_defect=Rate.measure(bool(o.match and o.match.found) for o in defective if o.case.mask_path),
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
        rates = (f"{rate.count}/{rate.of}" if rate else "-" for rate in (f.recall, f.recall_on_defect))
        return [
            name,
            auroc,
            ap,
            *rates,
            *map(str, (f.true_positives, f.false_positives, f.false_negatives)),
            f1,
            iou,
        ]

    header = ["Kind", "AUROC", "AP", "Rejected", "On defect", "TP", "FP", "FN", "F1", "IoU"]
    return [header, row("all", evaluation.overall), *(row(*kind) for kind in evaluation.by_kind.items())]


def headlines(evaluation: Evaluation) -> list[tuple[str, Rate]]:
    overall = evaluation.overall
    rates = {
        "Good scans rejected": overall.false_rejects,
        "Defective scans rejected": overall.recall,
        "Rejected with the mask on the defect": overall.recall_on_defect,
    }
    return [(name, rate) for name, rate in rates.items() if rate]
