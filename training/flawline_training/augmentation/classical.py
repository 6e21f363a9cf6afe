"""Mirroring, turning, scaling, shearing and exposure: changes that leave a patch's label true."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from flawline.mask import Bools
from flawline.scan import Pixels
from flawline_training.shapes import log_uniform

_LEVELS = np.arange(256) / 255


@dataclass(frozen=True)
class Transform:
    mirrors: tuple[int, int] = (1, 1)
    """-1 for across, and for down."""
    degrees: float = 0
    scale: float = 1
    shear: float = 0
    shift: tuple[float, float] = (0, 0)
    """As shares of the side."""
    gamma: float = 1
    gain: float = 1

    @classmethod
    def mild(cls, rng: np.random.Generator) -> Self:
        """For every batch. It never turns by 90°, since a class may be a direction. Half keep their fine grain."""
        degrees, scale = (rng.normal(0, 5), log_uniform(rng, 0.82, 1.22)) if rng.random() < 0.5 else (0, 1)
        gamma, gain = (log_uniform(rng, 0.75, 1.33) for _ in range(2))
        return cls(_mirrors(rng), degrees, scale, 0, _shift(rng, 0.19), gamma, gain)

    @classmethod
    def strong(cls, rng: np.random.Generator) -> Self:
        """The paper's affine transforms, for images that are written to disk."""
        warp = rng.uniform(-20, 20), log_uniform(rng, 0.8, 1.25), rng.uniform(-0.2, 0.2)
        return cls(_mirrors(rng), *warp, _shift(rng, 0.1))

    @classmethod
    def scale_crop(cls, rng: np.random.Generator) -> Self:
        """The paper's, for every batch."""
        scale = rng.uniform(1, 1.25)
        return cls((_mirrors(rng)[0], 1), scale=scale, shift=_shift(rng, (scale - 1) / 2))

    def apply(self, patch: Pixels, mask: Bools | None) -> tuple[Pixels, Bools | None]:
        """Where most of the defect would leave the picture, it is only mirrored and lit."""
        if mask is None:
            return self.picture(patch), None
        if 2 * np.count_nonzero(moved := self.mask(mask)) > self.scale**2 * np.count_nonzero(mask):
            return self.picture(patch), moved
        still = Transform(self.mirrors, gamma=self.gamma, gain=self.gain)
        return still.picture(patch), still.mask(mask)

    def picture(self, patch: Pixels) -> Pixels:
        levels = (255 * self.gain * _LEVELS**self.gamma).round().clip(0, 255).astype(np.uint8)
        return np.asarray(cv2.LUT(self._warp(patch), levels), np.uint8)

    def mask(self, mask: Bools) -> Bools:
        return self._warp(mask * np.uint8(255)) >= 96

    def _warp(self, image: Pixels) -> Pixels:
        side = len(image)
        centre = np.full(2, (side - 1) / 2)
        turn = np.asarray(cv2.getRotationMatrix2D((0, 0), self.degrees, self.scale))[:, :2]
        linear = turn @ np.array([[1, self.shear], [0, 1]]) * self.mirrors
        matrix = np.column_stack([linear, centre - linear @ centre + np.round(np.multiply(self.shift, side))])
        return np.asarray(cv2.warpAffine(image, matrix, (side, side), borderMode=cv2.BORDER_REFLECT), np.uint8)


def _mirrors(rng: np.random.Generator) -> tuple[int, int]:
    return 1 if rng.random() < 0.5 else -1, 1 if rng.random() < 0.5 else -1


def _shift(rng: np.random.Generator, most: float) -> tuple[float, float]:
    return rng.uniform(-most, most), rng.uniform(-most, most)
