"""Dents, scratches, cracks and corrosion for synthetic scans.

Nothing here is shared with the simulator that training uses: a model has never been shown these shapes.
"""

from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np
from numpy.typing import NDArray

from flawline.mask import Bools
from flawline.scan import Floats
from flawline_synth.surface import CHAMFER_PX
from flawline_synth.texture import ramp, smooth_noise

THIN_PX = (2.0, 4.0)
FAINT_CONTRAST = (0.15, 0.30)
CLEAR_CONTRAST = (0.35, 0.80)
_REACH_PX = 200
_DOWN, _ACROSS = np.mgrid[-_REACH_PX:_REACH_PX, -_REACH_PX:_REACH_PX].astype(np.float32)


class Kind(StrEnum):
    SCRATCH = "scratch"
    DENT = "dent"
    CRACK = "crack"
    CORROSION = "corrosion"


@dataclass(frozen=True)
class _Mark:
    """On a canvas of 2 × _REACH_PX a side. `shade` is the light lost, at any scale; below zero is a glint."""

    shade: NDArray[np.floating]
    mask: Bools


def add_defect(rng: np.random.Generator, surface: Floats, kind: Kind, *, faint: bool) -> Bools:
    """Damage `surface` in place, anywhere round the turn, the seam included. Returns the mask.

    The contrast is the mean share of light lost under the mask.
    """
    draw = {Kind.SCRATCH: _scratch, Kind.DENT: _dent, Kind.CRACK: _crack, Kind.CORROSION: _corrosion}
    mark = draw[kind](rng)
    contrast = rng.uniform(*(FAINT_CONTRAST if faint else CLEAR_CONTRAST))
    loss = np.minimum(mark.shade * (contrast / mark.shade[mark.mask].mean()), 0.95)

    lines, width = surface.shape
    used = np.flatnonzero(mark.shade.any(axis=0))
    crop = slice(used[0], used[-1] + 1)
    span = crop.stop - crop.start
    left = rng.integers(CHAMFER_PX, width - CHAMFER_PX - span)
    place = (rng.integers(lines) + np.arange(2 * _REACH_PX)) % lines, slice(left, left + span)
    surface[place] *= 1 - loss[:, crop]
    mask = np.zeros(surface.shape, bool)
    mask[place] = mark.mask[:, crop]
    return mask


def _turned(rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The canvas's coordinates along and beside a random direction."""
    angle = rng.uniform(0, np.pi)
    cos, sin = np.float32(np.cos(angle)), np.float32(np.sin(angle))
    return _ACROSS * cos + _DOWN * sin, _DOWN * cos - _ACROSS * sin


def _noise(rng: np.random.Generator, grain_px: float) -> Floats:
    return smooth_noise(rng, (2 * _REACH_PX, 2 * _REACH_PX), (grain_px, grain_px))


def _scratch(rng: np.random.Generator) -> _Mark:
    """A shallow arc, cut by a tip that chatters."""
    along, beside = _turned(rng)
    half_length = rng.uniform(25, 180)
    off_centre = np.abs(beside - rng.uniform(-8e-4, 8e-4) * along**2)
    inside = np.minimum(rng.uniform(*THIN_PX) / 2 - off_centre, half_length - np.abs(along))
    chatter = 1 + 0.12 * np.sin(along / rng.uniform(2, 9)) + 0.15 * rng.uniform(-1, 1) * along / half_length
    return _Mark(ramp(inside, 1.6) * chatter, inside > 0)


def _fracture(rng: np.random.Generator, start: complex, end: complex) -> NDArray[np.complex128]:
    """A jagged path by midpoint displacement, as 33 points x + iy."""
    points = np.array([start, end])
    for _ in range(5):
        steps = np.diff(points)
        middles = points[:-1] + steps * (0.5 + 1j * rng.uniform(-0.22, 0.22, len(steps)))
        points = np.insert(points, np.arange(1, len(points)), middles)
    return points


def _crack(rng: np.random.Generator) -> _Mark:
    """A fracture with up to two branches."""
    tip = rng.uniform(25, 115) * np.exp(1j * rng.uniform(0, np.pi))
    paths = [_fracture(rng, -tip, tip)]
    for fork in rng.choice(paths[0][8:-8], rng.integers(3)):
        paths.append(_fracture(rng, fork, fork + 0.5 * tip * np.exp(1j * rng.uniform(-1.2, 1.2))))
    canvas = _ACROSS + 1j * _DOWN
    distance = np.full(canvas.shape, np.inf, np.float32)
    for path in paths:
        for start, step in zip(path[:-1], np.diff(path), strict=True):
            y, x, reach = int(start.imag) + _REACH_PX, int(start.real) + _REACH_PX, int(abs(step)) + 5
            near = slice(y - reach, y + reach), slice(x - reach, x + reach)
            offset = canvas[near] - start
            distance[near] = np.minimum(distance[near], np.abs(offset - step * (offset / step).real.clip(0, 1)))
    opening = np.clip(rng.uniform(*THIN_PX) + 0.4 * _noise(rng, 14), *THIN_PX)
    inside = opening / 2 - distance
    return _Mark(ramp(inside, 1.4) * (1 + 0.15 * _noise(rng, 6)), inside > 0)


def _dent(rng: np.random.Generator) -> _Mark:
    """A bowl whose walls throw light away from the camera, with a glint on the lip that faces the lamp."""
    along, beside = _turned(rng)
    radius = rng.uniform(8, 42)
    bearing = np.arctan2(beside, along)
    outline = radius * (1 + sum(0.1 / n * np.cos(n * bearing + rng.uniform(0, 7)) for n in (2, 3, 5)))
    distance = np.hypot(along / rng.uniform(1, 1.8), beside)
    inside = outline - distance
    walls = 0.7 + 0.3 * np.minimum(distance / radius, 1) ** 2 + 0.04 * _noise(rng, 4)
    lip = ramp(3 - np.abs(inside + 4), 4) * np.maximum(-_DOWN / (distance + 1), 0)
    return _Mark(ramp(inside, 3.5) * walls - 0.15 * lip, inside > 0)


def _corrosion(rng: np.random.Generator) -> _Mark:
    """A mottled patch with a ragged shore."""
    along, beside = _turned(rng)
    radius = rng.uniform(14, 65)
    shore = np.clip(0.2 * _noise(rng, radius / 2) + 0.08 * _noise(rng, 6), -0.5, 0.5)
    inside = radius * (1 + shore) - np.hypot(along / rng.uniform(1, 1.6), beside)
    mottle = np.maximum(1 + 0.25 * _noise(rng, 3) + 0.2 * _noise(rng, 11), 0.2)
    # Without its islands: most are under the tolerance, and would each count as a defect.
    _, pieces, sizes, _ = cv2.connectedComponentsWithStats((inside > 0).view(np.uint8))
    mask = pieces == 1 + sizes[1:, cv2.CC_STAT_AREA].argmax()
    near = cv2.dilate(mask.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    return _Mark(ramp(inside, 3) * mottle * near, mask)
