"""Random fields from which the surface and its defects are made."""

import cv2
import numpy as np
from numpy.typing import NDArray

from flawline.scan import Floats


def smooth_noise(rng: np.random.Generator, shape: tuple[int, int], grain_px: tuple[float, float]) -> Floats:
    """Noise of about unit deviation whose last row runs on into its first. `grain_px` is (down, across)."""
    lines, width = shape
    rows, columns = max(2, round(lines / grain_px[0])), max(2, round(width / grain_px[1]))
    knots = rng.standard_normal((rows, columns), np.float32)
    # Cubic interpolation reads two knots on each side.
    wrapped = np.pad(knots, ((2, 2), (0, 0)), mode="wrap")
    margin = round(2 * lines / rows)
    field = cv2.resize(wrapped, (width, lines + 2 * margin), interpolation=cv2.INTER_CUBIC)
    return np.asarray(field[margin : margin + lines], np.float32)


def ramp(distance_px: NDArray[np.floating], softness_px: float) -> Floats:
    """Rises smoothly from 0 to 1 as `distance_px` passes zero."""
    step = np.clip(distance_px / np.float32(softness_px) + 0.5, 0, 1)
    return np.asarray(step * step * (3 - 2 * step), np.float32)
