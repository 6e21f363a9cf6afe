"""Batches for the lean network: windows of good scans, most of them with a simulated defect."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from flawline.mask import Bools
from flawline.metadata import Geometry
from flawline.scan import Floats
from flawline_training.segmenters.lean.graph import BORDER_PX, STRIDE_PX
from flawline_training.segmenters.lean.simulator import Painted, Simulator
from flawline_training.segmenters.material import Material
from flawline_training.shapes import log_uniform

WINDOW_PX = 128
_DEFECTIVE_SHARE = 0.7
_HARD_SHARE = 0.3
_REAL_SHARE = 0.3
_REAL_CONTRAST = 0.6
"""A real defect is to score as high as a clear simulated one."""
_GAIN = 0.6, 1.4
_SATURATED = 240
"""No gain lifts a window's mean level over this, where clipping would hide a faint defect."""


@dataclass(frozen=True)
class Spot:
    """A place in one of the scans."""

    scan: int
    y: int
    x: int


@dataclass(frozen=True)
class Window:
    """At most WINDOW_PX a side."""

    pixels: Floats
    label: Bools
    judged: Bools
    """False in the regions to ignore."""
    painted: Painted | None


@dataclass(frozen=True)
class Batch:
    pixels: Floats
    """(windows, side, side): WINDOW_PX and the network's border, padded as the graph pads a scan."""
    labels: Bools
    judged: Bools
    """Both (windows, WINDOW_PX, WINDOW_PX)."""
    contrasts: Floats
    """(windows,) Of each window's defect."""


class WindowSampler:
    def __init__(self, rng: np.random.Generator, material: Material) -> None:
        self._rng, self._material = rng, material
        self._simulator = Simulator(rng, material.good, material.min_defect_px)
        self._defect_pixels = [np.flatnonzero(labelled.mask) for labelled in material.defective]
        self.hard_spots: Sequence[Spot] = ()
        """Clean places that the network has taken for defects. They are shown more often."""

    def batch(self, size: int) -> Batch:
        side, shape = WINDOW_PX + 2 * BORDER_PX, (size, WINDOW_PX, WINDOW_PX)
        pixels, contrasts = np.empty((size, side, side), np.float32), np.zeros(size, np.float32)
        batch = Batch(pixels, np.zeros(shape, bool), np.zeros(shape, bool), contrasts)
        for index in range(size):
            window = self.window()
            lines, width = window.pixels.shape
            below, right = side - BORDER_PX - lines, side - BORDER_PX - width
            cv2.copyMakeBorder(window.pixels, BORDER_PX, below, BORDER_PX, right, cv2.BORDER_REPLICATE, pixels[index])
            batch.labels[index, :lines, :width], batch.judged[index, :lines, :width] = (
                window.label,
                window.judged,
            )
            contrasts[index] = window.painted.contrast if window.painted else _REAL_CONTRAST
        return batch

    def window(self) -> Window:
        rng, material = self._rng, self._material
        mask = None
        if material.defective and rng.random() < _REAL_SHARE:
            index = int(rng.integers(len(material.defective)))
            scan, mask = material.defective[index].pixels, material.defective[index].mask
            centre = np.add(divmod(rng.choice(self._defect_pixels[index]), scan.shape[1]), self._jitter())
        elif self.hard_spots and rng.random() < _HARD_SHARE:
            spot = self.hard_spots[int(rng.integers(len(self.hard_spots)))]
            scan, centre = material.good[spot.scan], np.add((spot.y, spot.x), self._jitter())
        else:
            scan = material.good[int(rng.integers(len(material.good)))]
            centre = rng.integers(scan.shape)

        (lines, width), geometry = scan.shape, material.geometry
        if not geometry.admits(lines, width):
            # A patch has neither the scan's seam nor its bands.
            geometry = Geometry(geometry.width, geometry.lines)
        rows = np.arange(*self._span(centre[0], lines, wraps=geometry.full_turn)) % lines
        columns = slice(*self._span(centre[1], width, wraps=False))
        # Windows are mirrored but never turned by 90°: surfaces have a grain.
        rows, mirror = rows[:: -1 if rng.random() < 0.5 else 1], np.s_[:, :: -1 if rng.random() < 0.5 else 1]
        pixels = scan[rows, columns][mirror].astype(np.float32)
        label = np.zeros(pixels.shape, bool) if mask is None else mask[rows, columns][mirror]
        judged = geometry.judged(lines, width, rows, columns)[mirror]
        if mask is None and judged.all():
            pixels = self._simulator.vary(pixels)
        pixels *= log_uniform(rng, _GAIN[0], min(_GAIN[1], max(1, _SATURATED / (float(pixels.mean()) + 1))))
        for _ in range(rng.integers(3)):
            self._simulator.add_speck(pixels)
        paint = mask is None and rng.random() < _DEFECTIVE_SHARE
        painted = self._simulator.add_defect(pixels, label, judged) if paint else None
        return Window(np.minimum(pixels, 255, out=pixels), label, judged, painted)

    def _jitter(self) -> NDArray[np.int64]:
        return self._rng.integers(-48, 49, size=2)

    def _span(self, centre: int, room: int, *, wraps: bool) -> tuple[int, int]:
        rng = self._rng
        # Some windows fall short, so that the network meets the padding that it will get at a scan's end.
        side = min(room, WINDOW_PX - (int(rng.integers(STRIDE_PX)) if rng.random() < 0.25 else 0))
        # A window that would overhang is pushed inwards, so that borders are seen as often as the middle.
        start = centre - side // 2 if wraps else min(max(centre - side // 2, 0), room - side)
        return start, start + side
