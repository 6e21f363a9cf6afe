"""Faults of capture, simulated on a sound scan."""

from collections.abc import Callable

import cv2
import numpy as np

from flawline.scan import Floats, Pixels

SENSOR_NOISE = 2.4
"""Of the synthetic scans, in grey levels."""


def defocused(scan: Pixels, sigma_px: float) -> Pixels:
    return np.asarray(cv2.GaussianBlur(scan, (0, 0), sigma_px), np.uint8)


def smeared(scan: Pixels, along_px: int = 1, across_px: int = 1) -> Pixels:
    return np.asarray(cv2.blur(scan, (across_px, along_px)), np.uint8)


def fogged(scan: Pixels, contrast: float = 0.4) -> Pixels:
    return np.asarray(cv2.convertScaleAbs(scan, alpha=contrast, beta=(1 - contrast) * float(scan.mean())), np.uint8)


def dimmed(scan: Pixels, gain: float = 0.75) -> Pixels:
    return np.asarray(cv2.convertScaleAbs(scan, alpha=gain), np.uint8)


def slipped(scan: Pixels) -> Pixels:
    """Half of the part, stretched to the full length."""
    return np.asarray(cv2.resize(scan[: len(scan) // 2], scan.shape[::-1]), np.uint8)


def background(scan: Pixels, grain_px: float = 3) -> Pixels:
    """No part, but a texture of the same brightness."""
    texture = cv2.GaussianBlur(_noise(scan.shape), (0, 0), grain_px)
    return _rounded(np.asarray(scan.mean() * (1 + 0.08 * texture / texture.std()), np.float32))


def noisy(scan: Pixels, deviation: float = SENSOR_NOISE) -> Pixels:
    return _rounded(scan + np.float32(deviation) * _noise(scan.shape))


def changed(scan: Pixels, place: slice | int | tuple[slice | int, slice], values: Pixels | int) -> Pixels:
    scan = scan.copy()
    scan[place] = values
    return scan


def repeating(scan: Pixels, row: int, count: int = 24) -> Pixels:
    return changed(scan, np.s_[row : row + count], scan[row - 1])


def stalled(scan: Pixels, row: int, count: int = 60) -> Pixels:
    return changed(scan, np.s_[row : row + count], noisy(scan[row - 1 : row].repeat(count, axis=0)))


def with_old_strip(scan: Pixels, row: int, count: int = 32) -> Pixels:
    """The strip before last comes again."""
    return changed(scan, np.s_[row : row + count], scan[row - 2 * count : row - count])


def with_stuck_columns(scan: Pixels, column: int, count: int) -> Pixels:
    return changed(scan, np.s_[:, column : column + count], scan[:1, column : column + count])


FAULTS: dict[str, Callable[[Pixels], Pixels]] = {
    "Defocus, σ 2 px": lambda scan: defocused(scan, 2),
    "Defocus, σ 5 px": lambda scan: defocused(scan, 5),
    "Smear along, 9 px": lambda scan: smeared(scan, along_px=9),
    "Smear across, 9 px": lambda scan: smeared(scan, across_px=9),
    "Fog, contrast × 0.4": fogged,
    "Slip, stretched × 2": slipped,
    "No part": background,
    "24 equal rows": lambda scan: repeating(scan, len(scan) // 2),
    "60 stalled rows": lambda scan: stalled(scan, len(scan) // 2),
    "An old strip": lambda scan: with_old_strip(scan, len(scan) // 2),
    "A lost row": lambda scan: changed(scan, len(scan) // 2, 0),
    "A ninth of the columns stuck": lambda scan: with_stuck_columns(scan, scan.shape[1] // 2, scan.shape[1] // 9),
}


def _noise(shape: tuple[int, ...]) -> Floats:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _rounded(levels: Floats) -> Pixels:
    return np.asarray(levels.round().clip(0, 255), np.uint8)
