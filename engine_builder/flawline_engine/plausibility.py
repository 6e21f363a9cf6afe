"""Telling a scan of the part from a picture of nothing, which a segmenter would call clean."""

from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from flawline.errors import Cause, PartError
from flawline.metadata import Exposure
from flawline.scan import Pixels

Figures = NDArray[np.float64]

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
        self._sums = np.zeros((4, most_lines + 1))
        """Running sums of each line's level, clipped share, change from the line before, and change from a far one."""
        self._zones = np.zeros((2, most_lines // _BLOCK_LINES + 1, _ZONES))
        """Running sums of each whole block's level and change."""
        self._lines = 0

    def extend(self, pixels: Pixels) -> "Survey":
        """`pixels` holds all the lines so far."""
        start, stop = self._lines // _BLOCK_LINES * _BLOCK_LINES, len(pixels)
        if stop <= max(self._lines, 2 * _FAR_LINES):
            return self
        new = self._sample[start:stop]
        cv2.resize(pixels[start:], (_SAMPLES, stop - start), new, interpolation=cv2.INTER_NEAREST_EXACT)
        near, far = (cv2.absdiff(new, self._before(start, stop, lag)) for lag in (1, _FAR_LINES))
        for sums, values in zip(self._sums, (new, (new >= _WHITE).view(np.uint8), near, far), strict=True):
            sums[start + 1 : stop + 1] = (
                sums[start] + cv2.reduce(values, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).cumsum() / _SAMPLES
            )
        first, count = start // _BLOCK_LINES, (stop - start) // _BLOCK_LINES
        for sums, values in zip(self._zones, (new, near), strict=True):
            columns = values[: count * _BLOCK_LINES].reshape(count, _BLOCK_LINES, _SAMPLES).sum(axis=1, dtype=np.uint16)
            means = columns.reshape(count, _ZONES, _SAMPLES // _ZONES).mean(axis=2) / _BLOCK_LINES
            sums[first + 1 : first + count + 1] = sums[first] + means.cumsum(axis=0)
        self._lines = stop
        return self

    def brightness(self) -> float:
        return float(self._sums[0, self._lines] / self._lines)

    def blocks(self) -> tuple[Figures, Figures, Figures, Figures]:
        """Level, clipped share, change and travel, for every run of lines. Travel is noisy, and takes longer runs."""
        sums = self._sums[:, : self._lines + 1]
        level, clipped, change = _means(sums[:3], _BLOCK_LINES)
        near, far = _means(sums[2:], min(_TRAVEL_LINES, self._lines))
        return level, clipped, change, far / (near + 1e-6) - 1

    def zones(self) -> tuple[Figures, Figures]:
        """The least relative level and the least change of each zone, over long runs of lines."""
        whole = self._lines // _BLOCK_LINES
        level, change = _means(self._zones[:, : whole + 1], min(_ZONE_LINES // _BLOCK_LINES, whole))
        return (level / (level.mean(axis=1, keepdims=True) + 1e-6)).min(axis=0), change.min(axis=0)

    def repeat(self) -> int | None:
        """The first line of a strip that is an exact copy of the one before it. Noise rules that out in a camera."""
        prints = np.einsum("ij,j", self._sample[: self._lines].view(np.uint64), _WEIGHTS)
        # Sorting the values alone is several times faster, and nearly always the end of it.
        if np.diff(np.sort(prints)).all():
            return None
        order = np.argsort(prints, kind="stable")
        same = np.flatnonzero(np.diff(prints[order]) == 0)
        copies, lags = order[same + 1], order[same + 1] - order[same]
        whole = (lags >= _SHORTEST_REPEAT) & (np.bincount(lags)[lags] >= lags)
        return int(copies[whole].min()) if whole.any() else None

    def _before(self, start: int, stop: int, lag: int) -> Pixels:
        """The first lines have none before them, and get later ones."""
        sample = self._sample
        return (
            sample[start - lag : stop - lag] if start else np.concatenate([sample[lag : 2 * lag], sample[: stop - lag]])
        )


def _means(sums: Figures, count: int) -> Figures:
    return (sums[:, count:] - sums[:, :-count]) / count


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
