"""The unrolled surface of a good roller, as a line-scan camera sees it in specular light."""

import numpy as np

from flawline.scan import Floats, Pixels
from flawline_synth.texture import ramp, smooth_noise

LINES, WIDTH = 3335, 1395
PX_PER_MM = 107.0
CHAMFER_PX = 80
"""No chamfer reaches further than this from the side of the scan."""
MAX_SPECK_PX = 5.0
"""Half of the default tolerance."""


def good_surface(rng: np.random.Generator) -> Floats:
    """The light that reaches the camera, in grey levels: (LINES, WIDTH)."""
    surface = _grinding(rng)
    surface *= _light(rng)
    _darken_chamfers(rng, surface)
    _scatter_specks(rng, surface)
    return surface


def expose(rng: np.random.Generator, surface: Floats) -> Pixels:
    """Add the sensor's shot noise and quantise."""
    noise = rng.standard_normal(surface.shape, np.float32)
    noise *= np.sqrt(surface * np.float32(0.025) + 1)
    noise += surface + np.float32(0.5)
    return np.asarray(noise.clip(0, 255), np.uint8)


def _grinding(rng: np.random.Generator) -> Floats:
    """Lines along the turn: tracks of the wheel that go all round, and ever shorter grit marks."""
    roughness = rng.uniform(0.8, 1.2)
    finish = np.ones((LINES, WIDTH), np.float32)
    for depth, grain_px in ((0.014, (1600, 9)), (0.022, (420, 1.8)), (0.018, (45, 1.5)), (0.008, (5, 2.5))):
        finish += np.float32(depth * roughness) * smooth_noise(rng, (LINES, WIDTH), grain_px)
    return finish


def _light(rng: np.random.Generator) -> Floats:
    """An off-centre lamp with uneven LEDs, on a part that wobbles once a turn."""
    across = np.linspace(-1, 1, WIDTH, dtype=np.float32)
    lamp = 1 - rng.uniform(0.08, 0.2) * (across - rng.uniform(-0.25, 0.25)) ** 2
    lamp *= 1 + 0.015 * np.cos(across * 22 + rng.uniform(0, 2 * np.pi))
    wobble = 1 + rng.uniform(0.01, 0.05) * _once_a_turn(rng)
    flicker = 1 + 0.003 * rng.standard_normal((LINES, 1), np.float32)
    clouds = 1 + np.float32(0.015) * smooth_noise(rng, (LINES, WIDTH), (330, 240))
    return np.asarray(rng.uniform(175, 212) * lamp * (wobble * flicker) * clouds, np.float32)


def _once_a_turn(rng: np.random.Generator) -> Floats:
    """(LINES, 1)"""
    angle = np.linspace(0, 2 * np.pi, LINES, endpoint=False) + rng.uniform(0, 2 * np.pi)
    return np.sin(angle).astype(np.float32)[:, None]


def _darken_chamfers(rng: np.random.Generator, surface: Floats) -> None:
    inwards = np.arange(CHAMFER_PX, dtype=np.float32)
    for side in (surface[:, :CHAMFER_PX], surface[:, : -CHAMFER_PX - 1 : -1]):
        edge = rng.uniform(38, 56) + rng.uniform(1, 5) * _once_a_turn(rng)
        edge += 0.4 * smooth_noise(rng, (LINES, 1), (25, 1))
        floor = rng.uniform(0.08, 0.16) * (0.6 + 0.6 * inwards / CHAMFER_PX)
        side *= floor + (1 - floor) * ramp(inwards - edge, rng.uniform(18, 30))


def _scatter_specks(rng: np.random.Generator, surface: Floats) -> None:
    """Dust and pores: dark, but too small to matter, and too far apart to add up to a defect."""
    pitch, reach = 32, 5
    columns = WIDTH // pitch
    down, across = np.mgrid[-reach : reach + 1, -reach : reach + 1].astype(np.float32)
    for cell in rng.choice(LINES // pitch * columns, rng.integers(30, 120), replace=False):
        y, x = pitch * np.array(divmod(cell, columns)) + rng.integers(8, pitch - 8, 2)
        radius = rng.triangular(1.5, 2, MAX_SPECK_PX) / 2
        distance = np.hypot(down * rng.uniform(1, 1.4), across * rng.uniform(1, 1.4))
        shade = 1 - rng.uniform(0.15, 0.6) * ramp(radius - distance, 2.0)
        surface[y - reach : y + reach + 1, x - reach : x + reach + 1] *= shade
