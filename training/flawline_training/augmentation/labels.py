"""The paper's label generator: parametric shapes in various sizes, places and numbers."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from flawline.mask import Bools
from flawline_training.shapes import log_uniform

_SECOND_SHARE, _MOVED_SHARE, _EDGE_SHARE = 0.15, 0.3, 0.3
_Points = NDArray[np.complex128]
"""Each is x + iy."""


class Form(StrEnum):
    ELLIPSE = "ellipse"
    CONCAVE = "concave"
    STRIPE = "stripe"


@dataclass(frozen=True)
class Region:
    """Lengths and places are shares of the label's side."""

    form: Form
    centre: complex
    length: float
    width: float
    angle: float
    thickness: float
    """Of a stripe, which wanders within the width."""

    @classmethod
    def like(cls, mask: Bools) -> Self:
        side, area_px = len(mask), np.count_nonzero(mask)
        (x, y), sides, degrees = cv2.minAreaRect(np.argwhere(mask)[:, ::-1].astype(np.float32))
        width, length = sorted(extent + 1 for extent in sides)
        filled = area_px / (length * width)
        if filled < 0.35 or length > 5 * width:
            form = Form.STRIPE
        elif filled < 0.7:
            form = Form.CONCAVE
        else:
            form = Form.ELLIPSE
        angle = np.radians(degrees + 90 * (sides[0] < sides[1]))
        return cls(form, complex(x, y) / side, length / side, width / side, angle, area_px / length / side)

    def varied(self, rng: np.random.Generator) -> Self:
        """Another of its kind. Some move anywhere, and some of those to an edge."""
        size, centre = log_uniform(rng, 0.7, 1.3), self.centre + complex(*rng.normal(0, 0.05, 2))
        angle = self.angle + rng.normal(0, 0.25)
        if rng.random() < _MOVED_SHARE:
            place = rng.uniform(0.15, 0.85, 2)
            if rng.random() < _EDGE_SHARE:
                place[rng.integers(2)] = rng.choice([0.05, 0.95])
            centre, angle = complex(*place), rng.uniform(0, np.pi)
        length, width, thickness = (size * log_uniform(rng, 0.8, 1.25) for _ in range(3))
        return replace(
            self,
            centre=complex(*np.clip([centre.real, centre.imag], 0.05, 0.95)),
            length=length * self.length,
            width=width * self.width,
            angle=angle,
            thickness=thickness * self.thickness,
        )

    def draw(self, rng: np.random.Generator, side: int) -> Bools:
        label = np.zeros((side, side), np.uint8)
        if self.form is Form.STRIPE:
            thickness_px = max(2, round(side * self.thickness) - 1)
            cv2.polylines(label, [self._placed(self._centre_line(rng), side)], False, (1,), thickness_px)
        else:
            cv2.fillPoly(label, [self._placed(self._outline(rng), side)], (1,))
        return label.view(bool)

    def _centre_line(self, rng: np.random.Generator) -> _Points:
        """A random walk along the length, which ends level with its start."""
        wander = np.cumsum(rng.normal(0, 1, 9))
        wander -= np.linspace(wander[0], wander[-1], len(wander))
        room = max(self.width - self.thickness, 0) / np.ptp(wander)
        along = self.length * np.linspace(-0.5, 0.5, len(wander))
        across = room * (wander - wander.mean())
        return np.asarray(along + 1j * across)

    def _outline(self, rng: np.random.Generator) -> _Points:
        """An ellipse whose radius is rippled by a few random waves."""
        bearing = np.linspace(0, 2 * np.pi, 64, endpoint=False)
        orders = np.arange(2, 7)[:, None]
        amplitudes = rng.normal(0, 0.4 if self.form is Form.CONCAVE else 0.08, orders.shape) / orders
        phases = rng.uniform(0, 2 * np.pi, orders.shape)
        radius = np.exp((amplitudes * np.cos(orders * bearing + phases)).sum(axis=0))
        return np.asarray(radius * (self.length * np.cos(bearing) + 1j * self.width * np.sin(bearing)) / 2)

    def _placed(self, points: _Points, side: int) -> NDArray[np.int32]:
        """(points, 2): x and y in pixels, turned by the angle and moved to the centre."""
        placed = side * (self.centre + points * np.exp(1j * self.angle))
        return np.column_stack([placed.real, placed.imag]).round().astype(np.int32)


def draw_label(rng: np.random.Generator, like: Bools) -> Bools:
    """One or more regions, whose parameters scatter round those of a real mask. It is never empty."""
    region, label = Region.like(like), np.zeros_like(like)
    while not label.any() or rng.random() < _SECOND_SHARE:
        label |= region.varied(rng).draw(rng, len(like))
    return label
