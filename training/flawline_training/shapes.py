"""Outlines for simulated defects, each as the share of every pixel that it covers."""

from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np
from numpy.typing import NDArray

from flawline.scan import Floats

_SUPERSAMPLE = 4
_LARGEST_PX, _SHORTEST_STROKE_PX = 200, 7
_BRANCHING = 0.35
"""Without forks and bays to learn from, the outline fills them in."""


class Outline(StrEnum):
    CRACK = "crack"
    SCRATCH = "scratch"
    PIT = "pit"
    NICK = "nick"
    """A line that is only just over the tolerance."""
    DENT = "dent"
    STAIN = "stain"
    PATCH = "patch"
    """A wide area with a clear border, where the finish differs."""
    SPECK = "speck"
    """Below the tolerance: painted like a defect, and labelled clean."""


@dataclass(frozen=True)
class Shape:
    outline: Outline
    cover: Floats
    """From 0 to 1. The label is where it is over a half."""
    area_px: int


def draw_shape(rng: np.random.Generator, outline: Outline, min_defect_px: float, blur_px: float) -> Shape:
    """A speck is at most 0.6 of the tolerance long. Everything else is at least 0.85 of it, with its ends."""
    largest = max(_LARGEST_PX, 2 * min_defect_px)
    softness = rng.uniform(0.3, 0.9)
    match outline:
        case Outline.CRACK:
            length, jag = rng.uniform(2 * min_defect_px, largest), log_uniform(rng, 0.05, 0.6)
            solid = _stroke(rng, length, jag)
            while rng.random() < _BRANCHING:
                solid = _joined(rng, solid, _stroke(rng, length * rng.uniform(0.2, 0.8), jag))
        case Outline.SCRATCH:
            solid = _stroke(rng, log_uniform(rng, 1.5 * min_defect_px, largest), jag=0)
        case Outline.PIT:
            solid = _blot(rng, log_uniform(rng, 0.85, 2.5) * min_defect_px, ragged=rng.uniform(0, 0.15))
            softness = rng.uniform(0.4, 1.5)
        case Outline.NICK:
            solid = _stroke(rng, log_uniform(rng, 0.7, 1.6) * min_defect_px, jag=rng.uniform(0, 0.2))
        case Outline.DENT:
            length, ragged = log_uniform(rng, 2 * min_defect_px, 0.8 * largest), rng.uniform(0.02, 0.3)
            solid = _blot(rng, length, ragged)
            while rng.random() < 2 * _BRANCHING:
                solid = _joined(rng, solid, _blot(rng, length * rng.uniform(0.1, 0.5), ragged))
            softness = rng.uniform(0.4, 2)
        case Outline.STAIN:
            length = rng.uniform(0.2, 1) * largest
            solid = _blot(rng, length, ragged=rng.uniform(0.1, 0.35))
            softness = log_uniform(rng, 0.02, 0.1) * length
        case Outline.PATCH:
            solid = _blot(rng, rng.uniform(0.5, 1.5) * largest, ragged=rng.uniform(0, 0.15))
            if rng.random() < 0.6:
                solid = _band(rng, rng.uniform(0.15, 0.8) * largest)
            softness = log_uniform(rng, 0.5, 3)
        case Outline.SPECK:
            length = max(1, rng.uniform(0.15, 0.6) * min_defect_px)
            thin = length > _SHORTEST_STROKE_PX and rng.random() < 0.3
            solid = _stroke(rng, length - 2, jag=0) if thin else _blot(rng, length, ragged=0)
    softness = max(softness, blur_px * rng.uniform(0.6, 1.3))
    cover = cv2.GaussianBlur(np.pad(solid, int(3 * softness) + 1), (0, 0), softness)
    cover = cover / cover.max()
    x, y, width, height = cv2.boundingRect((cover > 0.01).view(np.uint8))
    cover = np.array(cover[y : y + height, x : x + width], np.float32)
    return Shape(outline, cover, int(np.count_nonzero(cover > 0.5)))


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _stroke(rng: np.random.Generator, length: float, jag: float) -> Floats:
    """A walk whose heading drifts and jumps, drawn with a pen whose width wanders."""
    steps = max(3, int(length / rng.uniform(3, 7)))
    drift = rng.normal(0, 0.7) * rng.random() / steps + rng.normal(0, 0.2 * jag, steps)
    # Many run along an axis, where the grain of the surface hides them best.
    direction = rng.normal(0, 0.05) if rng.random() < 0.4 else rng.uniform(0, 2 * np.pi)
    heading = direction + np.cumsum(drift) + rng.normal(0, jag, steps)
    points = np.cumsum(np.append(0, length / steps * np.exp(1j * heading)))
    wander = np.interp(np.arange(steps), np.linspace(0, steps, 6), rng.normal(0, 0.1 + 0.5 * jag, 6))
    widths = np.maximum(1.5 * min(8, 1.5 + length / 12) ** (rng.random() ** 1.5) * np.exp(wander), 1.5)
    canvas, corners = _canvas(points, margin=widths.max())
    for start, end, width in zip(corners[:-1].tolist(), corners[1:].tolist(), widths, strict=True):
        cv2.line(canvas, start, end, (255,), round(width * _SUPERSAMPLE))
    return _shrink(canvas)


def _blot(rng: np.random.Generator, length: float, ragged: float) -> Floats:
    """A closed curve with random harmonics, `length` long."""
    bearing, orders = np.linspace(0, 2 * np.pi, 192, endpoint=False), np.arange(2, rng.integers(8, 60))[:, None]
    waves = np.cos(orders * bearing + rng.uniform(0, 2 * np.pi, orders.shape))
    radius = np.exp(ragged * (rng.normal(0, 1.6, orders.shape) / orders * waves).sum(axis=0))
    across = radius * np.cos(bearing)
    points = (across + 1j * radius * np.sin(bearing) / log_uniform(rng, 1, 2.5)) * length / np.ptp(across)
    canvas, corners = _canvas(points * np.exp(1j * rng.uniform(0, np.pi)), margin=1)
    cv2.fillPoly(canvas, [corners], (255,))
    return _shrink(canvas)


def _band(rng: np.random.Generator, depth: float) -> Floats:
    """Right across a window, with slanted, gently wavy sides."""
    along = np.linspace(0, 1.4 * _LARGEST_PX, 24)
    near, far = (np.cumsum(rng.normal(rng.normal(0, 2), 1, len(along))) for _ in range(2))
    canvas, corners = _canvas(np.append(along + 1j * near, (along + 1j * (far + depth))[::-1]), margin=1)
    cv2.fillPoly(canvas, [corners], (255,))
    return _shrink(canvas)


def _joined(rng: np.random.Generator, first: Floats, second: Floats) -> Floats:
    """Both shapes, touching at a random point of each one's border."""
    borders = (cv2.Laplacian(np.pad(shape, 1), -1)[1:-1, 1:-1] < 0 for shape in (first, second))
    here, there = (rng.choice(np.argwhere(border)) for border in borders)
    margin = max(second.shape)
    both = np.pad(first, margin)
    y, x = here - there + margin
    place = both[y : y + len(second), x : x + second.shape[1]]
    np.maximum(place, second, out=place)
    x, y, width, height = cv2.boundingRect((both > 0).view(np.uint8))
    return both[y : y + height, x : x + width]


def _canvas(points: NDArray[np.complex128], margin: float) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """A supersampled canvas that holds `points`, and their (x, y) on it."""
    corners = np.stack([points.real, points.imag], axis=1)
    corners += margin - corners.min(axis=0)
    width, height = np.ceil(corners.max(axis=0) + margin).astype(int) * _SUPERSAMPLE
    return np.zeros((height, width), np.uint8), np.rint(corners * _SUPERSAMPLE).astype(np.int32)


def _shrink(canvas: NDArray[np.uint8]) -> Floats:
    small = cv2.resize(canvas, None, fx=1 / _SUPERSAMPLE, fy=1 / _SUPERSAMPLE, interpolation=cv2.INTER_AREA)
    return np.asarray(small, np.float32)
