"""Telling a scan of the part from a picture of nothing, which a segmenter would call clean."""

from collections.abc import Iterable

import cv2
import numpy as np

from flawline.errors import Cause, PartError
from flawline.metadata import Exposure
from flawline.scan import Floats, Pixels

_BLOCK_LINES, _TRAVEL_LINES, _ZONE_LINES, _FAR_LINES = 32, 128, 512, 24
_ZONES, _SAMPLES = 8, 128
_WHITE = 254
_SHORTEST_REPEAT = 8
_WEIGHTS = np.random.default_rng(0).integers(2**63, size=_SAMPLES // 8, dtype=np.uint64) | np.uint64(1)

# How far a scan may go beyond the training scans, as factors.
_DIMMEST, _BRIGHTEST, _MOST_UNEVEN, _FLATTEST, _SLOWEST = 0.4, 2.0, 0.6, 0.15, 0.25
_CLEAR_TRAVEL = 0.1
"""Below this, the surface looks too much like noise to tell a stalled part by it."""


class Survey:
    """Figures for each line, from a sample of its pixels, gathered as the lines arrive."""

    def __init__(self, most_lines: int) -> None:
        self._sample = np.empty((most_lines, _SAMPLES), np.uint8)
        self._figures = np.empty((4, most_lines, _ZONES), np.float32)
        """Level, clipped share, change from the line before, and change from a far line."""
        self._lines = 0

    def extend(self, pixels: Pixels) -> "Survey":
        """`pixels` holds all the lines so far."""
        start, stop = self._lines, len(pixels)
        if stop > max(start, 2 * _FAR_LINES):
            columns = ((np.arange(_SAMPLES) + 0.5) * pixels.shape[1] / _SAMPLES).astype(np.intp)
            new = self._sample[start:stop] = pixels[start:].take(columns, axis=1)
            # The first lines have none before them, and are compared with later ones.
            line = np.arange(start, stop)
            before, far = (self._sample[np.where(line < lag, line + lag, line - lag)] for lag in (1, _FAR_LINES))
            maps = new, new >= _WHITE, cv2.absdiff(new, before), cv2.absdiff(new, far)
            for figure, values in zip(self._figures, maps, strict=True):
                zones = values.astype(np.float32).reshape(-1, _SAMPLES // _ZONES)
                figure[start:stop] = np.einsum("ij->i", zones).reshape(-1, _ZONES) * (_ZONES / _SAMPLES)
            self._lines = stop
        return self

    def brightness(self) -> float:
        return float(self._figures[0, : self._lines].mean())

    def blocks(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Level, clipped share, change and travel, for every run of lines. Travel is noisy, and takes longer runs."""
        lines = np.einsum("ijk->ji", self._figures[:, : self._lines]) / _ZONES
        level, clipped, change = _running_mean(lines[:, :3], _BLOCK_LINES).T
        near, far = _running_mean(lines[:, 2:], min(_TRAVEL_LINES, self._lines)).T
        return level, clipped, change, far / (near + 1e-6) - 1

    def zones(self) -> tuple[Floats, Floats]:
        """The least relative level and the least change of each zone, over long runs of lines."""
        whole = self._lines // _BLOCK_LINES
        blocks = self._figures[::2, : whole * _BLOCK_LINES].reshape(2, whole, _BLOCK_LINES, _ZONES)
        means = np.einsum("fblz->bfz", blocks) / _BLOCK_LINES
        level, change = _running_mean(means, min(_ZONE_LINES // _BLOCK_LINES, whole)).transpose(1, 0, 2)
        return (level / (level.mean(axis=1, keepdims=True) + 1e-6)).min(axis=0), change.min(axis=0)

    def repeat(self) -> int | None:
        """The first line of a strip that is an exact copy of the one before it. Noise rules that out in a camera."""
        prints = self._sample[: self._lines].view(np.uint64) @ _WEIGHTS
        order = np.argsort(prints, kind="stable")
        same = np.flatnonzero(np.diff(prints[order]) == 0)
        copies, lags = order[same + 1], order[same + 1] - order[same]
        whole = (lags >= _SHORTEST_REPEAT) & (np.bincount(lags)[lags] >= lags)
        return int(copies[whole].min()) if whole.any() else None


def _running_mean(values: Floats, count: int) -> Floats:
    sums = np.concatenate([np.zeros_like(values[:1]), values]).cumsum(axis=0, dtype=np.float64)
    return np.asarray((sums[count:] - sums[:-count]) / count, np.float32)


def measure_exposure(scans: Iterable[Pixels]) -> Exposure:
    lowest, highest, zones, repeats = [], [], [], False
    for scan in scans:
        survey = Survey(len(scan)).extend(scan)
        level, clipped, change, travel = survey.blocks()
        lowest.append([level.min(), level.min() / (level.max() + 1e-6), change.min(), travel.min()])
        highest.append([level.max(), clipped.max()])
        zones.append(survey.zones())
        repeats |= survey.repeat() is not None
    darkest, evenness, least_change, least_travel = np.min(lowest, axis=0).tolist()
    brightest, most_clipped = np.max(highest, axis=0).tolist()
    levels, changes = map(tuple, np.min(zones, axis=0).tolist())
    return Exposure(darkest, brightest, evenness, most_clipped, least_change, least_travel, levels, changes, repeats)


def check_lines(survey: Survey, exposure: Exposure, first_line: int = 0) -> None:
    """Faults that span the width. No defect looks like these, so they come before any verdict."""
    level, clipped, change, travel = survey.blocks()
    stalled = (travel < _SLOWEST * exposure.least_travel) & (exposure.least_travel > _CLEAR_TRAVEL)
    for wrong, problem, advice in (
        (level < _DIMMEST * exposure.darkest, "is too dark", "check the lamp and the lens"),
        (clipped > (1 + exposure.most_clipped) / 2, "is saturated", "check the exposure"),
        (level > _BRIGHTEST * exposure.brightest, "is too bright", "check the exposure"),
        (level < _MOST_UNEVEN * exposure.least_evenness * level.max(), "has lost light", "check the lamp"),
        (change < _FLATTEST * exposure.least_change, "repeats one line", "check for a stalled part or a covered lens"),
        (stalled, "changes only by noise", "check for a stalled part or a covered lens"),
    ):
        if wrong.any():
            line = int(wrong.argmax())
            levels = f"grey level {level[line]:.0f}; {exposure.darkest:.0f} to {exposure.brightest:.0f} in training"
            raise PartError(
                Cause.IMPLAUSIBLE_SCAN, f"from line {first_line + line}, the scan {problem} ({levels}): {advice}"
            )
    if not exposure.repeats and (copy := survey.repeat()) is not None:
        message = f"from line {first_line + copy}, the scan repeats the strip before: check the frame grabber"
        raise PartError(Cause.INCOMPLETE_SCAN, message)


def check_zones(survey: Survey, exposure: Exposure) -> None:
    """Faults in a part of the width. A large defect can look like these, so they only ever overrule an OK."""
    level, change = survey.zones()
    for wrong, problem in (
        (level < _DIMMEST * np.array(exposure.zone_levels), "is too dark: check the lamp and the lens"),
        (
            change < _FLATTEST * np.array(exposure.zone_changes),
            "shows no texture: check for saturation or a covered lens",
        ),
    ):
        if wrong.any():
            raise PartError(Cause.IMPLAUSIBLE_SCAN, f"eighth {wrong.argmax() + 1} of the scan's width {problem}")
