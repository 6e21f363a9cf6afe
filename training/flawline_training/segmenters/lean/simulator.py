"""Painting simulated defects onto windows of good scans, in grey levels, before any normalisation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from flawline.mask import Bools
from flawline.scan import Floats, Pixels
from flawline_training.shapes import Outline, Shape, draw_shape, log_uniform

_SHARES = {
    Outline.CRACK: 0.27,
    Outline.SCRATCH: 0.12,
    Outline.NICK: 0.08,
    Outline.PIT: 0.17,
    Outline.DENT: 0.16,
    Outline.STAIN: 0.05,
    Outline.PATCH: 0.15,
}
_BANK_SIZE = 2000
_FIELD_PX = 512
_FAINTEST, _STRONGEST = 0.12, 0.9
_ROUGH = 40
"""A mark of this many pixels a side must stand out twice as far as the texture. Smaller ones need more."""
_BORDER_SHARE = 0.2
_BRIGHT_SHARE = 0.07
_VARIED_SHARE = 0.7
_RIM = np.ones((41, 41), np.uint8)
_DARKEST_LEVEL = 20
"""A surface darker than this cannot show a defect."""


@dataclass(frozen=True)
class Painted:
    outline: Outline
    contrast: float


class Simulator:
    """Outlines and textures are drawn once, because training asks for a thousand defects a second."""

    def __init__(self, rng: np.random.Generator, scans: Sequence[Pixels], min_defect_px: float) -> None:
        self._rng, self._scans = rng, scans
        blur_px = optical_blur_px(scans)
        outlines = [outline for outline, share in _SHARES.items() for _ in range(int(share * _BANK_SIZE))]
        self._defects = [draw_shape(rng, outline, min_defect_px, blur_px) for outline in outlines]
        self._specks = [draw_shape(rng, Outline.SPECK, min_defect_px, blur_px) for _ in range(_BANK_SIZE // 5)]
        self._fields = [_field(rng, max(grain_px, blur_px)) for grain_px in (0.7, 1.2, 2, 4, 8, 16)]
        self._min_defect_px = min_defect_px

    def vary(self, window: Floats) -> Floats:
        """Another good surface like this one. Without these, the network learns the good scans by heart."""
        rng, (lines, width) = self._rng, window.shape
        if rng.random() < _VARIED_SHARE:
            turn = cv2.getRotationMatrix2D((width / 2, lines / 2), rng.normal(0, 4), log_uniform(rng, 0.85, 1.2))
            turned = cv2.warpAffine(window, turn, (width, lines), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
            level = turned.mean()
            window = np.asarray((level + (turned - level) * log_uniform(rng, 0.8, 1.25)).clip(0, 255), np.float32)
        if rng.random() < _VARIED_SHARE / 2:
            other = self._elsewhere(window) + 8
            window *= 1 + rng.uniform(0.2, 0.7) * (other / cv2.blur(other, (31, 31)) - 1).clip(-0.5, 0.5)
        return window

    def add_speck(self, window: Floats) -> None:
        """Never across a border: what is cut there may be the end of something larger."""
        cover = self._turned(self._specks[self._rng.integers(len(self._specks))])
        room = np.subtract(window.shape, cover.shape)
        if room.min() > 0:
            y, x = self._rng.integers(room)
            window[y : y + cover.shape[0], x : x + cover.shape[1]] *= 1 - self._rng.uniform(-0.3, 0.9) * cover

    def add_defect(self, window: Floats, label: Bools, judged: Bools) -> Painted | None:
        """Paint on `window` and mark `label`, unless the defect would not be visible where it falls."""
        shape = self._defects[self._rng.integers(len(self._defects))]
        cover, place = self._place(self._turned(shape), window)
        surface = window[place]
        marked = (cover > 0.5) & (cv2.blur(surface, (5, 5)) > _DARKEST_LEVEL)
        area_px = np.count_nonzero(marked)
        # A border may hide more than half of the smallest defect, and what is left still counts.
        if not area_px or area_px < 0.4 * min(shape.area_px, self._min_defect_px**2 / 2):
            return None
        level = float(surface[marked].mean())
        # On a rough surface, a small faint mark is one more grain of the texture.
        roughness = float(np.abs(surface - cv2.blur(surface, (9, 9))).mean()) / level
        faintest = min(max(_FAINTEST, roughness * (1 + _ROUGH / math.sqrt(area_px))), 0.6)
        contrast = log_uniform(self._rng, faintest, _STRONGEST)
        surface += cover * (self._damage(surface, level, contrast, shape.outline) - surface)
        label[place] |= marked
        if shape.outline is Outline.PATCH:
            # Far inside, another finish looks like any good surface.
            judged[place] &= ~cv2.erode((cover > 0.5).view(np.uint8), _RIM).view(bool)
        return Painted(shape.outline, contrast)

    def _damage(self, surface: Floats, level: float, contrast: float, outline: Outline) -> Floats:
        """What `surface` would look like if the defect covered all of it."""
        rng = self._rng
        mottle = 1 + rng.uniform(0, 0.35) * self._texture(surface)
        style = rng.random()
        if outline is Outline.PATCH:
            # The finish is coarser, finer or out of step, and reflects more or less.
            source = self._elsewhere(surface) if style < 0.5 else surface
            grain = source / (cv2.blur(source, (21, 21)) + 1) - 1
            damaged = cv2.blur(surface, (21, 21)) * (1 + grain * log_uniform(rng, 0.5, 2.2))
            damaged *= (1 + max(contrast * rng.uniform(0.3, 1), _FAINTEST)) ** (1 if rng.random() < 0.6 else -1)
        elif style < _BRIGHT_SHARE and level * (1 + contrast) < 255:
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

    def _elsewhere(self, like: Floats) -> Floats:
        """As much of another good scan, if that is large enough."""
        scan = self._scans[int(self._rng.integers(len(self._scans)))]
        room = np.subtract(scan.shape, like.shape)
        if room.min() <= 0:
            return like
        y, x = self._rng.integers(room)
        return scan[y : y + like.shape[0], x : x + like.shape[1]].astype(np.float32)

    def _texture(self, like: Floats) -> Floats:
        y, x = (self._rng.integers(_FIELD_PX - side) for side in like.shape)
        return self._fields[self._rng.integers(len(self._fields))][y : y + len(like), x : x + like.shape[1]]

    def _turned(self, shape: Shape) -> Floats:
        turn = self._rng.integers(8)
        return (shape.cover.T if turn & 4 else shape.cover)[:: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]

    def _place(self, cover: Floats, window: Floats) -> tuple[Floats, tuple[slice, slice]]:
        """Centre a shape anywhere in the window, often on its border. Returns the part inside, and its place."""
        inside, place = [], []
        for side, room in zip(cover.shape, window.shape, strict=True):
            inwards = int(self._rng.integers(room // 2 + 1))
            if self._rng.random() < _BORDER_SHARE / 2:
                inwards = int(self._rng.choice([0, int(self._rng.integers(12))]))
            start = (inwards if self._rng.random() < 0.5 else room - inwards) - side // 2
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
