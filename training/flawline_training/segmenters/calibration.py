"""Setting the threshold from the scores of good scans that the network has not seen."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special, stats

from flawline.errors import FlawlineError
from flawline.metadata import Calibration, KnownAnswer, Metadata
from flawline.scan import with_channels
from flawline_engine.capture.checks import Limits
from flawline_engine.capture.derived import tightened
from flawline_engine.capture.limits import learn_limits
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.inspection.tiled_scan import TiledScan
from flawline_engine.model import Model
from flawline_training.data.dataset import Scan
from flawline_training.segmenters.outliers import of_admitted_sizes, within, without_bad_captures, without_blanks

MIN_SCANS = 3
CONFIDENCE = 0.95
LOWEST_THRESHOLD = 0.5
"""Below this the network itself calls a mark clean, as it was taught to call those under the tolerance."""
_HIGHEST_THRESHOLD = 0.9
"""Above this, plain defects would pass."""
_PRIOR_DEVIATION, _PRIOR_SCANS = 0.35, 8
"""A few scans say little about the spread of good scores' logits, so it leans on the usual one, as if from so many."""
_log = logging.getLogger(__name__)


def score_scans(model: Model, scans: Sequence[Scan]) -> list[float]:
    """Through the engine that will serve, in its precision. The scans must have a size that the model admits."""
    threshold, scores = 0.999999, []
    with Inspector.open(model, threshold=threshold) as inspector:
        for scan in scans:
            tiles = TiledScan(inspector.segmenter, threshold, scan.pixels.shape[1])
            scores.append(tiles.finish(with_channels(scan.pixels, model.metadata.contract.channels)).score)
    return scores


def calibrate(scores: Sequence[float], false_rejects: float, answer: KnownAnswer, tolerance: float) -> Calibration:
    """A scan's score is a maximum over many cells, so a Gumbel law reaches beyond the few that were seen.

    Scores far above the rest are left out of the fit. One defective scan that was filed as good would
    otherwise lift the threshold over every defect like it.
    """
    if not 0 < false_rejects < 0.5:
        raise FlawlineError(f"the false-reject rate is a share between 0 and 0.5, such as 0.01: got {false_rejects}")
    if len(scores) < MIN_SCANS:
        raise FlawlineError(f"a threshold needs at least {MIN_SCANS} good scans, got {len(scores)}")
    logits = special.logit(np.clip(scores, 1e-6, 1 - 1e-6))
    median, spread = np.median(logits), stats.median_abs_deviation(logits, scale="normal")
    usual = logits[logits <= max(median + 5 * spread, special.logit(0.6))]
    variance = (len(usual) * usual.var() + _PRIOR_SCANS * _PRIOR_DEVIATION**2) / (len(usual) - 1 + _PRIOR_SCANS)
    deviations = (stats.gumbel_r.isf(false_rejects) - stats.gumbel_r.mean()) / stats.gumbel_r.std()
    threshold = float(special.expit(usual.mean() + deviations * np.sqrt(variance * (1 + 1 / len(usual)))))
    if threshold > _HIGHEST_THRESHOLD:
        _log.warning("Good scans score as high as defects: expect more false rejects than were asked for")
    threshold = min(max(threshold, LOWEST_THRESHOLD), _HIGHEST_THRESHOLD)
    if threshold > (highest := max(answer.score - 2 * tolerance, 1e-4)):
        _log.warning("The threshold is lowered so that a plain dark blot is rejected: train for longer")
        threshold = highest
    return Calibration(round(threshold, 4), false_rejects, tuple(round(score, 5) for score in scores))


def false_reject_bound(calibration: Calibration) -> float:
    """What the scans prove without any fitted law: Clopper and Pearson's one-sided upper limit."""
    rejected = sum(score > calibration.threshold for score in calibration.good_scores)
    test = stats.binomtest(rejected, len(calibration.good_scores), alternative="less")
    return float(test.proportion_ci(CONFIDENCE).high)


def explain(calibration: Calibration) -> str:
    count, aim = len(calibration.good_scores), calibration.false_rejects
    rejected = sum(score > calibration.threshold for score in calibration.good_scores)
    bound = false_reject_bound(calibration)
    text = (
        f"The threshold is {calibration.threshold:g}, "
        + (f"aimed at {100 * aim:g} % false rejects. " if aim else "set by hand. ")
        + f"It rejects {rejected} of {count} held-out good scans, which proves a rate of at most {100 * bound:.1f} % "
        + f"with {100 * CONFIDENCE:g} % confidence."
    )
    if aim and count < (needed := int(np.ceil(np.log(1 - CONFIDENCE) / np.log(1 - aim)))):
        text += f" Proving {100 * aim:g} % takes {needed} good scans: see `flawline calibrate --good`."
    return text


def recalibrated(
    model: Model, scans: Sequence[Scan] | None, false_rejects: float | None, threshold: float | None
) -> Model:
    """The same network with a new threshold. Without `scans`, the stored scores are used."""
    metadata = model.metadata
    scores: Sequence[float] = metadata.calibration.good_scores
    if scans is not None:
        metadata, scans = _with_limits(metadata, scans)
        trained_on = set(metadata.trained_on)
        fresh = [scan for scan in scans if scan.fingerprint not in trained_on]
        if len(fresh) < len(scans):
            _log.warning("Leaving out %d scans that the network was trained on", len(scans) - len(fresh))
        if len(fresh) < MIN_SCANS:
            raise FlawlineError(
                f"a threshold needs at least {MIN_SCANS} good scans that are new to the model, got {len(fresh)}"
            )
        scores = score_scans(model, fresh)
        metadata = replace(metadata, calibrated_on=tuple(scan.fingerprint for scan in fresh))
    if threshold is None:
        rate = false_rejects if false_rejects is not None else metadata.calibration.false_rejects or 0.01
        calibration = calibrate(scores, rate, metadata.known_answer, metadata.contract.tolerance)
    elif 0 < threshold < 1:
        calibration = Calibration(threshold, None, tuple(scores))
    else:
        raise FlawlineError(f"the threshold must lie between 0 and 1, got {threshold}")
    return Model.create(model.proto, replace(metadata, calibration=calibration))


def _with_limits(metadata: Metadata, scans: Sequence[Scan]) -> tuple[Metadata, list[Scan]]:
    """A model that has no limits of capture learns them from these scans. Returns the usable ones too."""
    geometry = metadata.geometry
    scans = of_admitted_sizes(without_blanks(scans), geometry)
    if metadata.capture:
        return metadata, within(Limits(metadata.exposure, metadata.capture), scans, geometry)
    scans = without_bad_captures(scans, geometry)
    exposure, capture = learn_limits((scan.pixels for scan in scans), geometry)
    _log.info("Adding the checks of focus, contrast and texture, from %d scans", len(scans))
    # The old exposure was learnt from the ignored columns too, which are no longer looked at.
    if not any(band.axis == "x" for band in geometry.ignored):
        exposure = tightened(metadata.exposure, exposure)
    return replace(metadata, exposure=exposure, capture=capture), scans
