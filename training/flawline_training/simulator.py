"""Painting simulated defects onto windows of good scans, in grey levels, before any normalisation."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from flawline.mask import Bools
from flawline.scan import Floats, Pixels
from flawline_training.shapes import Outline, Shape, draw_shape, log_uniform

_SHARES = {Outline.CRACK: 0.3, Outline.SCRATCH: 0.12, Outline.PIT: 0.2, Outline.DENT: 0.18, Outline.STAIN: 0.05, Outline.PATCH: 0.15}
_BANK_SIZE = 2000
_FIELD_PX = 512
_FAINTEST, _STRONGEST = 0.12, 0.9
_DARKEST_LEVEL = 20
"""A surface darker than this cannot show a defect."""


class Simulator:
    """Outlines and textures are drawn once, because training asks for a thousand defects a second."""

    def __init__(self, rng: np.random.Generator, scans: Sequence[Pixels], min_defect_px: float) -> None:
        blur_px = optical_blur_px(scans)
        self._rng = rng
        outlines = [outline for outline, share in _SHARES.items() for _ in range(int(share * _BANK_SIZE))]
        self._defects = [draw_shape(rng, outline, min_defect_px, blur_px) for outline in outlines]
        self._specks = [draw_shape(rng, Outline.SPECK, min_defect_px, blur_px) for _ in range(_BANK_SIZE // 10)]
        self._fields = [_field(rng, max(grain_px, blur_px)) for grain_px in (0.7, 1.2, 2, 4, 8, 16)]
        self._min_area_px = 1.5 * min_defect_px

    def add_speck(self, window: Floats) -> None:
        cover, place = self._place(self._specks[self._rng.integers(len(self._specks))], window)
        window[place] *= 1 - self._rng.uniform(-0.3, 0.8) * cover

    def add_defect(self, window: Floats, label: Bools) -> Outline | None:
        """Paint on `window` and mark `label`, unless the defect would not be visible where it falls."""
        rng = self._rng
        shape = self._defects[rng.integers(len(self._defects))]
        cover, place = self._place(shape, window)
        surface = window[place]
        marked = (cover > 0.5) & (cv2.blur(surface, (5, 5)) > _DARKEST_LEVEL)
        area_px = np.count_nonzero(marked)
        if area_px < min(shape.area_px, 2 * self._min_area_px):
            return None
        level = float(surface[marked].mean())
        # On a rough surface, a small faint mark is one more grain of the texture.
        roughness = float(np.abs(surface - cv2.blur(surface, (9, 9))).mean()) / level
        faintest = min(max(_FAINTEST, roughness * (1 + 20 / math.sqrt(area_px))), 0.6)
        contrast = log_uniform(rng, faintest, _STRONGEST)
        surface += cover * (self._damage(surface, level, contrast, shape.outline) - surface)
        label[place] |= marked
        return shape.outline

    def _damage(self, surface: Floats, level: float, contrast: float, outline: Outline) -> Floats:
        """What `surface` would look like if the defect covered all of it."""
        rng = self._rng
        mottle = 1 + rng.uniform(0, 0.35) * self._texture(surface)
        style = rng.random()
        if outline is Outline.PATCH:
            smooth = cv2.blur(surface, (15, 15))
            grain = np.roll(surface - smooth, rng.integers(32, size=2), (0, 1)) if style < 0.5 else surface - smooth
            damaged = (smooth + grain * log_uniform(rng, 0.4, 2)) * (1 + 0.7 * contrast) ** rng.choice([-1, 1])
        elif style < 0.15 and level * (1 + contrast) < 255:
            damaged = surface * (1 + contrast * mottle)
        elif style < 0.3 and outline in (Outline.DENT, Outline.STAIN):
            # A foreign texture takes the surface's place, at about the same brightness.
            damaged = level * (1 + contrast * (0.6 * self._texture(surface) - rng.uniform(-0.2, 0.6)))
        elif style < 0.6:
            # A hollow hides the texture that was there.
            damaged = np.minimum(surface, level * (1 - contrast * mottle))
        else:
            damaged = surface * (1 - contrast * mottle)
        return np.asarray(np.maximum(damaged, 0.03 * level), np.float32)

    def _texture(self, like: Floats) -> Floats:
        y, x = (self._rng.integers(_FIELD_PX - side) for side in like.shape)
        return self._fields[self._rng.integers(len(self._fields))][y : y + len(like), x : x + like.shape[1]]

    def _place(self, shape: Shape, window: Floats) -> tuple[Floats, tuple[slice, slice]]:
        """Turn the shape and centre it anywhere in the window. Returns the part inside, and its place."""
        turn = self._rng.integers(8)
        cover = (shape.cover.T if turn & 4 else shape.cover)[:: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
        inside, place = [], []
        for side, room in zip(cover.shape, window.shape, strict=True):
            start = int(self._rng.integers(room)) - side // 2
            place.append(slice(max(start, 0), min(start + side, room)))
            inside.append(slice(place[-1].start - start, place[-1].stop - start))
        return cover[inside[0], inside[1]], (place[0], place[1])


def optical_blur_px(scans: Sequence[Pixels]) -> float:
    """How soft the scans' finest detail is. A defect sharper than that would give itself away.

    In noise blurred by σ, second differences have 1.5 / σ² times the energy of first differences.
    """
    samples = [scan[:512, :512].astype(np.float32) for scan in scans[:: max(1, len(scans) // 16)]]

    def energy(order: int, axis: int) -> float:
        return sum(float(np.square(np.diff(sample, order, axis)).mean()) for sample in samples) + 1e-6

    # Along a grain everything looks soft, so the sharper axis speaks for the lens.
    return min(math.sqrt(1.5 * energy(1, axis) / energy(2, axis)) for axis in (0, 1))


def _field(rng: np.random.Generator, grain_px: float) -> Floats:
    field = cv2.GaussianBlur(rng.standard_normal((_FIELD_PX, _FIELD_PX), np.float32), (0, 0), grain_px)
    return np.asarray(field / field.std(), np.float32)
