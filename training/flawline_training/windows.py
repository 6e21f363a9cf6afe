"""Batches for the lean network: windows of good scans, most of them with a simulated defect."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from flawline.mask import Bools
from flawline.scan import Floats, Pixels
from flawline_training.networks import Lean
from flawline_training.shapes import log_uniform
from flawline_training.simulator import Simulator

WINDOW_PX = 128
_DEFECTIVE_SHARE = 0.7
_HARD_SHARE = 0.3
_GAIN = 0.6, 1.4


@dataclass(frozen=True)
class Spot:
    """A place in one of the scans."""

    scan: int
    y: int
    x: int


@dataclass(frozen=True)
class Batch:
    pixels: Floats
    """(windows, side, side): WINDOW_PX and the network's border, padded as the graph pads a scan."""
    labels: Bools
    """(windows, WINDOW_PX, WINDOW_PX)"""


class WindowSampler:
    def __init__(self, rng: np.random.Generator, scans: Sequence[Pixels], min_defect_px: float) -> None:
        self._rng = rng
        self._scans = scans
        self._simulator = Simulator(rng, scans, min_defect_px)
        self.hard_spots: Sequence[Spot] = ()
        """Clean places that the network has taken for defects. They are shown more often."""

    def batch(self, size: int) -> Batch:
        rng, border = self._rng, 2
        side = WINDOW_PX + 2 * border
        batch = Batch(np.empty((size, side, side), np.float32), np.zeros((size, WINDOW_PX, WINDOW_PX), bool))
        for padded, label in zip(batch.pixels, batch.labels, strict=True):
            window = self._cut().astype(np.float32)
            lines, width = window.shape
            window *= log_uniform(rng, *_GAIN)
            for _ in range(rng.integers(3)):
                self._simulator.add_speck(window)
            if rng.random() < _DEFECTIVE_SHARE:
                self._simulator.add_defect(window, label[:lines, :width])
            below, right = side - border - lines, side - border - width
            cv2.copyMakeBorder(window, border, below, border, right, cv2.BORDER_REPLICATE, padded)
        np.clip(batch.pixels, 0, 255, out=batch.pixels)
        return batch

    def _cut(self) -> Pixels:
        """At most WINDOW_PX a side, and never turned by 90°: surfaces have a grain."""
        rng = self._rng
        if self.hard_spots and rng.random() < _HARD_SHARE:
            spot = self.hard_spots[rng.integers(len(self.hard_spots))]
            scan = self._scans[spot.scan]
            centre = spot.y + rng.integers(-48, 49), spot.x + rng.integers(-48, 49)
        else:
            scan = self._scans[rng.integers(len(self._scans))]
            # Centres near a border are pushed inwards, so borders are seen as often as the middle.
            centre = rng.integers(scan.shape[0]), rng.integers(scan.shape[1])
        place = []
        for middle, room in zip(centre, scan.shape, strict=True):
            side = min(room, WINDOW_PX - (int(rng.integers(Lean.MULTIPLE_PX)) if rng.random() < 0.25 else 0))
            start = min(max(middle - side // 2, 0), room - side)
            place.append(slice(start, start + side))
        flip = rng.integers(4)
        return scan[place[0], place[1]][:: -1 if flip & 2 else 1, :: -1 if flip & 1 else 1]
