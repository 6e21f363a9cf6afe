"""The graph's common steps, written a second time in numpy and torch, so that each version checks the other."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flawline.contract import SegmenterContract
from flawline.metadata import Geometry
from flawline.scan import Floats
from flawline_engine.graph.segmenter import turn_rows


class Reference:
    """For one scan. Images and maps are (1, channels, rows, columns)."""

    def __init__(self, contract: SegmenterContract, geometry: Geometry, rows: int, width: int) -> None:
        self._geometry, self._stride_px, self._size = geometry, contract.stride_px, (rows, width)
        self._turn_rows = turn_rows(contract, geometry)

    def pad(self, image: Tensor, mode: Literal["edge", "reflect"], border_px: int = 0) -> Tensor:
        extra_rows, extra_columns = (-side % self._stride_px for side in self._size)
        above, none = self._turn_rows + border_px, (0, 0)
        down, across = (above, above + extra_rows), (border_px, border_px + extra_columns)
        padded = np.pad(image.numpy(), (none, none, down, none), "wrap" if self._geometry.full_turn else mode)
        return torch.from_numpy(np.pad(padded, (none, none, none, across), mode))

    def smooth(self, scores: Tensor, step_px: int, kernel: Floats) -> Tensor:
        judged, weights = self._judged(scores.shape[2:], step_px), torch.from_numpy(kernel)
        padded = functional.pad(scores * judged, (len(kernel) // 2,) * 4, mode="replicate")
        blurred = functional.conv2d(functional.conv2d(padded, weights.view(1, 1, -1, 1)), weights.view(1, 1, 1, -1))
        return blurred * judged

    def crop(self, padded: Tensor, step_px: int) -> Tensor:
        rows, columns = (math.ceil(side / step_px) for side in self._size)
        top = self._turn_rows // step_px
        return padded[:, :, top : top + rows, :columns]

    def _judged(self, shape: tuple[int, ...], step_px: int) -> Tensor:
        """False for the steps of a padded map that lie wholly in an ignored band."""
        judged = np.ones(shape, bool)
        for band in self._geometry.ignored:
            axis = "yx".index(band.axis)
            inside = np.zeros(self._size[axis], bool)
            inside[band.start : band.stop] = True
            before = 0 if axis else self._turn_rows
            inside = np.pad(inside, (before, shape[axis] * step_px - before - len(inside)), "edge")
            judged &= ~np.expand_dims(inside.reshape(-1, step_px).all(axis=1), 1 - axis)
        return torch.from_numpy(judged)
