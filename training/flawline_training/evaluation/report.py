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
from flawline_training.evaluation.figures import Evaluation, headlines, table
from flawline_training.evaluation.inspecting import InspectedScan, InspectedSet

_SHOWN = 9
_CROP_PX = 256
_BLUE, _RED, _GREEN = "#2b6cb0", "#c53030", (0, 220, 90)


def render_report(inspector: Inspector, dataset: str, evaluation: Evaluation, inspected: InspectedSet) -> bytes:
    ranked = sorted((scan for scan in inspected.scans if not scan.is_error), key=lambda scan: scan.rank)
    good = [scan for scan in ranked if scan.is_good]
    defective = [scan for scan in ranked if not scan.is_good]
    misses = sorted(defective, key=_was_found)[:_SHOWN]
    return pages.render(
        "flawline_training",
        "evaluation.html",
        evaluation=evaluation,
        dataset=dataset,
        headlines=headlines(evaluation),
        table=table(evaluation),
        plots=embedding.figure_uri(plots(inspected.scans, evaluation.threshold)) if ranked else None,
        misses=[(scan, _picture(inspector, scan, inspected.bits)) for scan in misses],
        alarms=[(scan, _picture(inspector, scan, inspected.bits)) for scan in good[::-1][:_SHOWN]],
    )


def _was_found(defective: InspectedScan) -> bool:
    """A scan that was rejected for some other mark than its defect is a miss too."""
    return defective.match.found > 0 if defective.match else defective.is_right


def plots(scans: Sequence[InspectedScan], threshold: float) -> Figure:
    """At the threshold, the two curves have the headline's rates."""
    figure = Figure((11, 3.6), layout="constrained")
    histogram, errors, trade_off = figure.subplots(1, 3, width_ratios=(9, 1, 10))
    thresholds = np.union1d(np.linspace(0, 1, 501), [threshold])
    for is_good, name, colour, label in (
        (True, "good", _BLUE, "good scans rejected"),
        (False, "defective", _RED, "defective scans found"),
    ):
        if not (chosen := [scan for scan in scans if scan.is_good == is_good]):
            continue
        scores = [scan.rank for scan in chosen if not scan.is_error]
        histogram.hist(scores, bins=50, range=(0, 1), color=colour, alpha=0.6, label=name)
        errors.bar_label(errors.bar(name, len(chosen) - len(scores), color=colour, alpha=0.6))
        over = 100 * np.greater.outer([scan.rank for scan in chosen], thresholds).mean(axis=0)
        [at_threshold] = over[thresholds == threshold]
        trade_off.plot(thresholds, over, color=colour, label=f"{label}: {at_threshold:.1f}%")
        trade_off.plot(threshold, at_threshold, "o", color=colour)
    errors.sharey(histogram)
    histogram.autoscale(axis="y")
    histogram.yaxis.set_major_locator(MaxNLocator(integer=True))
    histogram.set(title="Scores", xlabel="score", ylabel="scans")
    errors.set(title="ERROR", xticks=[])
    errors.tick_params(labelleft=False)
    trade_off.set(title="The trade-off", xlabel="threshold", ylabel="%", ylim=(-3, 103))
    for axes in (histogram, trade_off):
        axes.axvline(
            threshold, color="black", linestyle="--", linewidth=1, label="threshold" if axes is histogram else None
        )
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3, frameon=False)
    return figure


def _picture(inspector: Inspector, scan: InspectedScan, bits: int | None) -> str:
    """The plain scan and its overlay, round the true defect or else round the highest score."""
    pixels = read_scan(scan.case.path, bits)
    truth, result = read_mask(scan.case, pixels.shape), scan.result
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
    last_corner = np.maximum(np.subtract(pixels.shape[:2], _CROP_PX), 0)
    y, x = np.clip(np.subtract(centre, _CROP_PX // 2), 0, last_corner)
    crop = np.s_[y : y + _CROP_PX, x : x + _CROP_PX]
    plain = to_rgb(pixels[crop])
    gap = np.full_like(plain[:, :4], 255)
    return embedding.picture_uri(np.hstack([plain, gap, picture[crop]]))


def _strongest(result: Result) -> tuple[int, int]:
    defect = result.defects[0] if result.defects else None
    return (defect.y + defect.height // 2, defect.x + defect.width // 2) if defect else (0, 0)
