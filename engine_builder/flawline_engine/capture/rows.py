"""Figures for each row of a scan, from a sample of its columns."""

from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from flawline.mask import Bools
from flawline.scan import Pixels

Figures = NDArray[np.float64]
Prints = NDArray[np.uint64]

SAMPLES, ZONES = 128, 8
BLOCK_ROWS, TRAVEL_ROWS, PACE_ROWS, ZONE_ROWS = 32, 128, 32, 512
AVERAGED_ROWS = 8
_FAR_ROWS = 24
LIT, _WHITE = 16, 254
_STILL_PACE = 0.12
_LOST_LEVEL = 0.7
"""A row that has lost a third of its pixels is darker than this, beside a whole one."""
_WEIGHTS = np.random.default_rng(0).integers(2**63, size=SAMPLES // 8, dtype=np.uint64) | np.uint64(1)
_ZONE_MEANS = np.eye(ZONES, dtype=np.float32).repeat(SAMPLES // ZONES, axis=0) / (BLOCK_ROWS * SAMPLES // ZONES)
_LEAST_CHANGES = SAMPLES // 8
"""A row that differs from the one before in fewer samples is too bare to be told from another part's."""


def sample_rows(pixels: Pixels, columns: NDArray[np.intp] | None = None) -> Pixels:
    """(rows, SAMPLES), evenly spread over these columns, or over all."""
    if columns is not None:
        if columns[-1] - columns[0] >= len(columns):
            return pixels.take(sampled(columns), axis=1)
        pixels = pixels[:, columns[0] : columns[-1] + 1]
    return np.asarray(cv2.resize(pixels, (SAMPLES, len(pixels)), interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)


def sampled(columns: NDArray[np.intp]) -> NDArray[np.intp]:
    return columns[np.arange(1, 2 * SAMPLES, 2) * len(columns) // (2 * SAMPLES)]


class Rows:
    """Levels and changes are in grey levels. Each figure has a value for every row, unless it says otherwise."""

    def __init__(self, sample: Pixels) -> None:
        self._sample = sample
        self._steps = self._differences(1)
        self.level, self.change = _row_means(sample), _row_means(self._steps)
        """The mean, and the mean difference from the row before."""

    @cached_property
    def clipped(self) -> Figures:
        """The share that is white."""
        return _row_means((self._sample >= _WHITE).view(np.uint8))

    @cached_property
    def travel(self) -> Figures:
        """For each run of TRAVEL_ROWS: by what share rows that are far apart differ more than neighbours do."""
        far = _row_means(self._differences(_FAR_ROWS))
        return running_mean(far, TRAVEL_ROWS) / (running_mean(self.change, TRAVEL_ROWS) + 1e-6) - 1

    @cached_property
    def pace(self) -> Figures:
        """Like `travel`, for runs of PACE_ROWS that start every AVERAGED_ROWS. Sensor noise alone gives zero.

        Averaging rows before they are compared takes out enough noise to tell from so few.
        """
        apart = cv2.reduce(self._apart, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32F)[:, 0] / SAMPLES
        far = (apart[1:] + apart[:-1]) / 2 / np.sqrt(AVERAGED_ROWS)
        return np.asarray(far / (self.pace_change + 1e-6) - 1, np.float64)

    @cached_property
    def pace_change(self) -> Figures:
        """The mean change in each of those runs."""
        return running_mean(self.change[1:], PACE_ROWS - 1)[::AVERAGED_ROWS]

    @cached_property
    def still(self) -> Bools:
        """(SAMPLES): the lit columns that change only by noise all along the scan, while the others move."""
        far = _column_means(self._apart) / np.sqrt(AVERAGED_ROWS)
        pace = far / (_column_means(self._block_changes) / BLOCK_ROWS + 1e-6) - 1
        level, usual = _column_means(self._sums[::4]), float(np.sort(pace)[SAMPLES // 2])
        is_lit = (level > level.mean() / 2) & (level < (_WHITE - 1) * AVERAGED_ROWS)
        return np.asarray(is_lit & (pace < min(usual / 4, _STILL_PACE)) & (usual > 2 * _STILL_PACE), bool)

    @cached_property
    def shadows(self) -> float:
        """The darkest parts against the mean, as a logarithm. Fog lifts them, and so does a part without its edges."""
        levels = self._sums[:: 1 + len(self._sums) // 32].ravel() / AVERAGED_ROWS + 8
        darkest = np.partition(levels, few := len(levels) // 40)[:few]
        return float(np.log(darkest.mean() / levels.mean()))

    @cached_property
    def zones(self) -> tuple[Figures, Figures]:
        """(runs, ZONES) each: the level as a share of the whole width's, and the change.

        They are for runs of ZONE_ROWS that start every BLOCK_ROWS.
        """
        blocks = np.stack([_block_sums(self._sums, BLOCK_ROWS // AVERAGED_ROWS), self._block_changes], axis=1)
        by_zone = blocks.astype(np.float32) @ _ZONE_MEANS
        level, change = running_mean(by_zone.astype(np.float64), ZONE_ROWS // BLOCK_ROWS).swapaxes(0, 1)
        return level / (level.mean(axis=1, keepdims=True) + 1e-6), change

    @cached_property
    def unchanging(self) -> Bools:
        """(blocks of BLOCK_ROWS, SAMPLES): the columns that keep one value which is neither dark nor saturated."""
        first = self._sample[::BLOCK_ROWS][: len(self._block_changes)]
        return np.asarray((self._block_changes == 0) & (first >= LIT) & (first < first.max()), bool)

    @cached_property
    def lost(self) -> Bools:
        """Rows that are zero all along, or over much of the width beside a lit row, as a lost packet leaves them."""
        sample, level = self._sample, self.level
        lost: Bools = level == 0
        if level.min() >= _LOST_LEVEL * level.max():
            return lost
        beside = np.maximum(np.append(level[1:], 0), np.append(0, level[:-1]))
        for row in np.flatnonzero(level < _LOST_LEVEL * beside):
            lit = sample[max(row - 1, 0) : row + 2].max(axis=0) >= LIT
            lost[row] |= np.count_nonzero(lit & (sample[row] == 0)) > SAMPLES // 3
        return lost

    @cached_property
    def prints(self) -> Prints:
        """Equal for equal rows. Sensor noise keeps any two rows that a camera really took apart."""
        return np.asarray(np.einsum("ij,j", self._sample.view(np.uint64), _WEIGHTS), np.uint64)

    @cached_property
    def distinctive(self) -> Bools:
        """False where another part could have the same row by chance: in a blank or saturated stretch."""
        changes = _row_means((self._steps > 0).view(np.uint8)) * SAMPLES
        # The first row of a blank stretch differs from the one before it, but not from the next.
        return np.minimum(changes, np.append(changes[1:], changes[-1])) >= _LEAST_CHANGES

    @cached_property
    def lags(self) -> NDArray[np.intp]:
        """How far back the same row came last. Zero for a row that is new."""
        lags = np.zeros(len(self.level), np.intp)
        # Sorting the values alone is several times faster, and nearly always the end of it.
        if not np.diff(np.sort(self.prints)).all():
            order = np.argsort(self.prints, kind="stable")
            same = np.flatnonzero(np.diff(self.prints[order]) == 0)
            lags[order[same + 1]] = order[same + 1] - order[same]
        return lags

    @cached_property
    def _sums(self) -> NDArray[np.uint16]:
        return _block_sums(self._sample, AVERAGED_ROWS)

    @cached_property
    def _apart(self) -> NDArray[np.uint16]:
        return np.asarray(cv2.absdiff(self._sums[2:], self._sums[:-2]), np.uint16)

    @cached_property
    def _block_changes(self) -> NDArray[np.uint16]:
        return _block_sums(self._steps, BLOCK_ROWS)

    def _differences(self, lag: int) -> Pixels:
        """The first rows have none so far before them, and are compared with later ones."""
        sample = self._sample
        differences = np.empty_like(sample)
        cv2.absdiff(sample[lag:], sample[:-lag], differences[lag:])
        differences[:lag] = differences[lag : 2 * lag]
        return differences


def running_mean(values: Figures, count: int) -> Figures:
    """Along the first axis, for each run of `count`. Fewer values than that are one run."""
    count = min(count, len(values))
    sums = values.cumsum(axis=0)
    means: Figures = sums[count - 1 :].copy()
    means[1:] -= sums[:-count]
    means /= count
    return means


def run_lengths(values: NDArray[np.intp] | Bools) -> NDArray[np.intp]:
    """For each value, the length of the run of equal ones that it is in. Zero where it is zero."""
    if not values.any():
        return np.zeros(len(values), np.intp)
    edges = np.flatnonzero(values[1:] != values[:-1]) + 1
    lengths = np.diff(edges, prepend=0, append=len(values))
    return np.where(values, lengths.repeat(lengths), 0)


def _row_means(values: Pixels) -> Figures:
    return np.asarray(cv2.reduce(values, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[:, 0] / SAMPLES, np.float64)


def _column_means(values: NDArray[np.uint16]) -> Figures:
    return np.asarray(cv2.reduce(values, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32F)[0] / len(values), np.float64)


def _block_sums(values: NDArray[np.uint8] | NDArray[np.uint16], rows: int) -> NDArray[np.uint16]:
    blocks = len(values) // rows
    return np.asarray(values[: blocks * rows].reshape(blocks, rows, SAMPLES).sum(axis=1, dtype=np.uint16))
