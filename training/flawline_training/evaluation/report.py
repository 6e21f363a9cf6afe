"""The HTML page that `flawline evaluate --report` writes."""

from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from flawline.images import read_scan
from flawline.result import Result, Verdict
from flawline.scan import to_rgb
from flawline_engine.inspection.inspector import Inspector
from flawline_reports import embedding, pages
from flawline_reports.overlay import draw_overlay
from flawline_training.data.dataset import read_mask
from flawline_training.evaluation.segmenter import Evaluation, Outcome, Run, headlines, table

_SHOWN = 9
_CROP_PX = 256
_BLUE, _RED, _GREEN = "#2b6cb0", "#c53030", (0, 220, 90)


def render_report(inspector: Inspector, dataset: str, evaluation: Evaluation, run: Run) -> bytes:
    ranked = sorted((outcome for outcome in run.outcomes if not outcome.is_error), key=lambda outcome: outcome.rank)
    good = [outcome for outcome in ranked if outcome.is_good]
    defective = [outcome for outcome in ranked if not outcome.is_good]
    # A defect that was rejected for some other mark was missed too.
    misses = sorted(defective, key=lambda o: bool(o.match.found) if o.match else o.is_right)[:_SHOWN]
    return pages.render(
        "flawline_training",
        "evaluation.html",
        evaluation=evaluation,
        dataset=dataset,
        headlines=headlines(evaluation),
        table=table(evaluation),
        plots=embedding.figure_uri(plots(run.outcomes, evaluation.threshold)) if ranked else None,
        misses=[(outcome, _picture(inspector, outcome, run.bits)) for outcome in misses],
        alarms=[(outcome, _picture(inspector, outcome, run.bits)) for outcome in good[::-1][:_SHOWN]],
    )


def plots(outcomes: Sequence[Outcome], threshold: float) -> Figure:
    """At the threshold, the two curves have the headline's rates."""
    figure = Figure((11, 3.6), layout="constrained")
    scores, errors, trade_off = figure.subplots(1, 3, width_ratios=(9, 1, 10))
    thresholds = np.union1d(np.linspace(0, 1, 501), [threshold])
    for is_good, name, colour, label in (
        (True, "good", _BLUE, "good scans rejected"),
        (False, "defective", _RED, "defective scans found"),
    ):
        if not (chosen := [outcome for outcome in outcomes if outcome.is_good == is_good]):
            continue
        inspected = [outcome.rank for outcome in chosen if not outcome.is_error]
        scores.hist(inspected, bins=50, range=(0, 1), color=colour, alpha=0.6, label=name)
        errors.bar_label(errors.bar(name, len(chosen) - len(inspected), color=colour, alpha=0.6))
        over = 100 * np.greater.outer([outcome.rank for outcome in chosen], thresholds).mean(axis=0)
        [at_threshold] = over[thresholds == threshold]
        trade_off.plot(thresholds, over, color=colour, label=f"{label}: {at_threshold:.1f}%")
        trade_off.plot(threshold, at_threshold, "o", color=colour)
    errors.sharey(scores)
    scores.autoscale(axis="y")
    scores.yaxis.set_major_locator(MaxNLocator(integer=True))
    scores.set(title="Scores", xlabel="score", ylabel="scans")
    errors.set(title="ERROR", xticks=[])
    errors.tick_params(labelleft=False)
    trade_off.set(title="The trade-off", xlabel="threshold", ylabel="%", ylim=(-3, 103))
    for axes in (scores, trade_off):
        axes.axvline(
            threshold, color="black", linestyle="--", linewidth=1, label="threshold" if axes is scores else None
        )
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3, frameon=False)
    return figure


def _picture(inspector: Inspector, outcome: Outcome, bits: int | None) -> str:
    """The plain scan and its overlay, round the true defect or else round the highest score."""
    pixels = read_scan(outcome.case.path, bits)
    truth, result = read_mask(outcome.case, pixels.shape), outcome.result
    if truth is None or not truth.any():
        # Just under its own score, even a scan that passed shows what came closest.
        if result.verdict is Verdict.OK:
            result = inspector.inspect(pixels, threshold=0.98 * result.score)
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
    return embedding.picture_uri(np.hstack([plain, np.full_like(plain[:, :4], 255), picture[crop]]))


def _strongest(result: Result) -> tuple[int, int]:
    defect = result.defects[0] if result.defects else None
    return (defect.y + defect.height // 2, defect.x + defect.width // 2) if defect else (0, 0)
