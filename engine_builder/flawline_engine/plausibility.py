"""Telling a scan of the part from a picture of nothing, which a segmenter would call clean."""

from collections.abc import Iterable

import numpy as np

from flawline.errors import Cause, PartError
from flawline.metadata import Exposure
from flawline.scan import LUMINANCE, Floats, Pixels

_BLOCK_LINES = 32
_SAMPLES_A_LINE = 128
_DIMMEST, _BRIGHTEST = 0.4, 2.0
"""How far a block's brightness may leave the range of the training scans, as a factor."""
_FLATTEST = 0.15
"""The same for how much a line differs from the one before."""


def measure_exposure(scans: Iterable[Pixels]) -> Exposure:
    levels, changes = (np.concatenate(values) for values in zip(*map(_blocks, scans), strict=True))
    return Exposure(float(levels.min()), float(levels.max()), float(changes.min()))


def check_plausible(pixels: Pixels, exposure: Exposure) -> None:
    levels, changes = _blocks(pixels)
    trained = f"the training scans have {exposure.darkest:.0f} to {exposure.brightest:.0f}"
    for wrong, problem in (
        (
            levels < _DIMMEST * exposure.darkest,
            "is too dark (grey level {:.0f}; {}): check the lamp and lens",
        ),
        (
            levels > _BRIGHTEST * exposure.brightest,
            "is too bright (grey level {:.0f}; {}): check the exposure",
        ),
        (
            changes < _FLATTEST * exposure.least_change,
            "shows no texture (grey level {:.0f}; {}): check for saturation, a covered lens or a stalled part",
        ),
    ):
        if wrong.any():
            block = int(wrong.argmax())
            message = problem.format(levels[block], trained)
            raise PartError(Cause.IMPLAUSIBLE_SCAN, f"from line {block * _BLOCK_LINES}, the scan {message}")


def _blocks(pixels: Pixels) -> tuple[Floats, Floats]:
    """For each block of lines: the mean grey level, and the mean difference between neighbouring lines."""
    sample = pixels[:, :: max(1, pixels.shape[1] // _SAMPLES_A_LINE)].astype(np.float32)
    if sample.ndim == 3:
        sample = sample @ np.array(LUMINANCE, np.float32)
    per_line = np.stack([sample[1:].mean(axis=1), np.abs(np.diff(sample, axis=0)).mean(axis=1)])
    count = per_line.shape[1]
    # The last block overlaps the one before it, so that all are whole.
    starts = np.minimum(np.arange(0, count, _BLOCK_LINES), count - _BLOCK_LINES)
    levels, changes = per_line[:, starts[:, None] + np.arange(_BLOCK_LINES)].mean(axis=2)
    return levels, changes
