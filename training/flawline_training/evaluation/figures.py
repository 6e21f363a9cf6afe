"""What a segmenter's results on a test set add up to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sklearn import metrics

from flawline.errors import Cause
from flawline.result import Verdict
from flawline_engine.inspection.inspector import Inspector
from flawline_training.evaluation.inspecting import InspectedScan, InspectedSet
from flawline_training.evaluation.rate import Rate

_WRONG_MODEL_CAUSES = Cause.SCAN_SIZE, Cause.IMPLAUSIBLE_SCAN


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


def summarise(inspector: Inspector, inspected: InspectedSet) -> Evaluation:
    info, scans = inspector.info, inspected.scans
    good = [scan for scan in scans if scan.is_good]
    defective = [scan for scan in scans if not scan.is_good]
    errors = [scan for scan in scans if scan.is_error]
    overall, by_kind = Figures(not_inspected=Rate.measure(scan.is_error for scan in scans)), {}
    if len(errors) < len(scans):
        overall = _figures(good, defective, counted=scans)
        for kind in sorted({scan.case.kind for scan in defective}):
            chosen = [scan for scan in defective if scan.case.kind == kind]
            by_kind[kind] = _figures(good, chosen, counted=chosen)
    return Evaluation(
        model=info.name,
        model_sha256=info.sha256,
        backend=f"{info.backend} ({info.precision})",
        threshold=info.threshold,
        overall=overall,
        by_kind=by_kind,
        errors={str(scan.case.path): str(scan.result.error) for scan in errors},
        left_out=[str(path) for path in inspected.left_out],
        mismatch=_mismatch(info.name, errors, len(scans)) if len(errors) > len(scans) / 2 else None,
    )


def _mismatch(model: str, errors: Sequence[InspectedScan], total: int) -> str:
    [(cause, _)] = Counter(scan.result.cause for scan in errors).most_common(1)
    example = next(scan for scan in errors if scan.result.cause is cause)
    text = f"{model} could not inspect {len(errors)} of the {total} scans"
    if cause in _WRONG_MODEL_CAUSES:
        text += ": it is the wrong model for them, or they were captured unlike its training scans"
    return f"{text}. For {example.case.path.name}: {example.result.error}"


def _figures(
    good: Sequence[InspectedScan], defective: Sequence[InspectedScan], counted: Sequence[InspectedScan]
) -> Figures:
    """`counted` are the scans whose marks and errors count. A kind's figures leave out those of the good scans."""
    is_defective = [False] * len(good) + [True] * len(defective)
    ranks = [scan.rank for scan in (*good, *defective)]
    matches = [scan.match for scan in counted if scan.match]
    found = sum(match.found for match in matches)
    missed = sum(match.missed for match in matches)
    false = sum(match.false for match in matches)
    shared_px = sum(match.shared_px for match in matches)
    union_px = sum(match.union_px for match in matches)
    return Figures(
        auroc=float(metrics.roc_auc_score(is_defective, ranks)) if good and defective else None,
        average_precision=float(metrics.average_precision_score(is_defective, ranks)) if good and defective else None,
        false_rejects=Rate.measure(not scan.is_right for scan in good),
        recall=Rate.measure(scan.is_right for scan in defective),
        recall_on_defect=Rate.measure(scan.is_right and scan.match.found > 0 for scan in defective if scan.match),
        escapes=Rate.measure(scan.result.verdict is Verdict.OK for scan in defective),
        not_inspected=Rate.measure(scan.is_error for scan in counted),
        true_positives=found,
        false_positives=false,
        false_negatives=missed,
        f1=2 * found / (2 * found + false + missed) if found + missed else None,
        iou=shared_px / union_px if found + missed else None,
    )


def table(evaluation: Evaluation) -> list[list[str]]:
    """A header, a row for all defects and a row for each kind, for the terminal and the report alike."""
    header = ["Kind", "AUROC", "AP", "Found", "On defect", "ERROR", "TP", "FP", "FN", "F1", "IoU"]
    kinds = [_row(kind, figures) for kind, figures in evaluation.by_kind.items()]
    return [header, _row("all", evaluation.overall), *kinds]


def _row(name: str, figures: Figures) -> list[str]:
    return [
        name,
        _decimal(figures.auroc),
        _decimal(figures.average_precision),
        _fraction(figures.recall),
        _fraction(figures.recall_on_defect),
        _fraction(figures.not_inspected),
        str(figures.true_positives),
        str(figures.false_positives),
        str(figures.false_negatives),
        _decimal(figures.f1),
        _decimal(figures.iou),
    ]


def _decimal(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.3f}"


def _fraction(rate: Rate | None) -> str:
    return f"{rate.count}/{rate.of}" if rate else "-"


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
