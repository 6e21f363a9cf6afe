"""The HTML page that `flawline evaluate --report` writes."""

from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib.figure import Figure

from flawline import pages, report
from flawline.classification import GOOD
from flawline.images import read_scan
from flawline.overlay import draw_overlay
from flawline.result import Result, Verdict
from flawline.scan import to_rgb
from flawline_engine.inspector import Inspector
from flawline_training.dataset import read_mask
from flawline_training.evaluation import Evaluation, Outcome, headlines, table

_SHOWN = 9
_CROP_PX = 256
_BLUE, _RED, _GREEN = "#2b6cb0", "#c53030", (0, 220, 90)


def render_report(inspector: Inspector, dataset: str, evaluation: Evaluation, outcomes: Sequence[Outcome]) -> bytes:
    ranked = sorted((o for o in outcomes if o.result.verdict is not Verdict.ERROR), key=lambda o: o.rank)
    good = [outcome for outcome in ranked if outcome.case.kind == GOOD]
    defective = [outcome for outcome in ranked if outcome.case.kind != GOOD]
    # A defect that was rejected for some other mark was missed too.
    misses = sorted(defective, key=lambda o: bool(o.match.found) if o.match else o.rejected)[:_SHOWN]
    return pages.render(
        "flawline_training",
        "evaluation.html",
        evaluation=evaluation,
        dataset=dataset,
        headlines=headlines(evaluation),
        table=table(evaluation),
        plots=report.figure_uri(_plots([o.rank for o in good], [o.rank for o in defective], evaluation.threshold)),
        misses=[(outcome, _picture(inspector, outcome)) for outcome in misses],
        alarms=[(outcome, _picture(inspector, outcome)) for outcome in good[::-1][:_SHOWN]],
    )


def _plots(good: Sequence[float], defective: Sequence[float], threshold: float) -> Figure:
    figure = Figure((11, 3.6), layout="constrained")
    scores, trade_off = figure.subplots(1, 2)
    thresholds = np.linspace(0, 1, 501)
    for values, name, colour, wrong, fault in (
        (good, "good", _BLUE, np.greater, "good scans rejected"),
        (defective, "defective", _RED, np.less_equal, "defective scans passed"),
    ):
        if values:
            scores.hist(values, bins=50, range=(0, 1), color=colour, alpha=0.6, label=name)
            trade_off.plot(thresholds, 100 * wrong.outer(values, thresholds).mean(axis=0), color=colour, label=fault)
    scores.set(title="Scores", xlabel="score", ylabel="scans")
    trade_off.set(title="The trade-off", xlabel="threshold", ylabel="%")
    for axes in (scores, trade_off):
        axes.axvline(threshold, color="black", linestyle="--", linewidth=1, label="threshold")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3, frameon=False)
    return figure


def _picture(inspector: Inspector, outcome: Outcome) -> str:
    """The plain scan and its overlay, round the true defect or else round the highest score."""
    pixels = read_scan(outcome.case.path, inspector.info.bits)
    truth, result = read_mask(outcome.case, pixels.shape), outcome.result
    if truth is None or not truth.any():
        # Just under its own score, even a scan that passed shows what came closest.
        result = result if outcome.rejected else inspector.inspect(pixels, threshold=0.98 * result.score)
        centre = _strongest(result)
        picture = draw_overlay(pixels, result)
    else:
        centre = np.argwhere(truth)[np.count_nonzero(truth) // 2]
        picture = draw_overlay(pixels, result)
        around = cv2.dilate(truth.view(np.uint8), np.ones((7, 7), np.uint8))
        cv2.drawContours(picture, cv2.findContours(around, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0], -1, _GREEN)
    y, x = np.clip(np.subtract(centre, _CROP_PX // 2), 0, np.maximum(np.subtract(pixels.shape[:2], _CROP_PX), 0))
    crop = np.s_[y : y + _CROP_PX, x : x + _CROP_PX]
    plain = to_rgb(pixels[crop])
    return report.picture_uri(np.hstack([plain, np.full_like(plain[:, :4], 255), picture[crop]]))


def _strongest(result: Result) -> tuple[int, int]:
    defect = result.defects[0] if result.defects else None
    return (defect.y + defect.height // 2, defect.x + defect.width // 2) if defect else (0, 0)
