"""Finding the places in whole good scans that the network takes for defects."""

import math

import numpy as np
import torch
from torch.nn import functional

from flawline.contract import CELL_PX
from flawline_training.schedule import fast_precision
from flawline_training.segmenters.lean.network import Lean
from flawline_training.segmenters.lean.windows import Spot
from flawline_training.segmenters.material import Material

_PIXELS_A_ROUND = 30_000_000
_BLOCK_CELLS = 8
_SPOTS = 600
_SURELY_DEFECTIVE = 6.0
"""A logit this high is a defect in a scan that was filed as good. Dwelling on it would teach it as clean."""


class Miner:
    def __init__(self, rng: np.random.Generator, material: Material, device: torch.device) -> None:
        self._rng, self._material, self._device = rng, material, device
        self._peaks: dict[int, list[tuple[float, Spot]]] = {}

    def hard_spots(self, network: Lean) -> list[Spot]:
        """Look at some more scans, and return the highest peaks that are known."""
        network.eval()
        budget = _PIXELS_A_ROUND
        for index in self._rng.permutation(len(self._material.good)).tolist():
            self._peaks[index] = self._find_peaks(network, index)
            if (budget := budget - self._material.good[index].size) <= 0:
                break
        network.train()
        peaks = [peak for peaks in self._peaks.values() for peak in peaks if peak[0] < _SURELY_DEFECTIVE]
        return [spot for _, spot in sorted(peaks, key=lambda peak: -peak[0])[:_SPOTS]]

    @torch.no_grad()
    def _find_peaks(self, network: Lean, index: int) -> list[tuple[float, Spot]]:
        """The highest tenth of a scan's blocks."""
        scan, cells = self._material.good[index], slice(None, None, CELL_PX)
        judged = torch.from_numpy(self._material.geometry.judged(len(scan), scan.shape[1], cells, cells))
        image = Lean.pad(Lean.normalise(torch.tensor(scan, device=self._device)[None, None].float()))
        with fast_precision(self._device):
            logits = network.find(network.features(image))
        logits = logits[0, :, : judged.shape[0], : judged.shape[1]].float().cpu().masked_fill(~judged, -1e4)
        peaks, places = functional.max_pool2d(logits, _BLOCK_CELLS, ceil_mode=True, return_indices=True)
        values, best = peaks.flatten().topk(math.ceil(peaks.numel() / 10))
        return [
            (value, Spot(index, *(CELL_PX * cell for cell in divmod(place, judged.shape[1]))))
            for value, place in zip(values.tolist(), places.flatten()[best].tolist(), strict=True)
        ]
