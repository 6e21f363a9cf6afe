"""A segmenter's graph, compiled for one backend."""

import math
import threading
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

import numpy as np
import onnx
from numpy.typing import NDArray

from flawline.contract import SegmenterContract
from flawline.errors import EngineError
from flawline.mask import Bools
from flawline.metadata import MIN_SIDE_PX, Extent, Geometry
from flawline.scan import Floats, Pixels
from flawline_engine.backends import Backend
from flawline_engine.backends.opening import open_runner
from flawline_engine.backends.runner import Runner, Sizes
from flawline_engine.graph.builder import floats
from flawline_engine.graph.specialise import specialise
from flawline_engine.graph.tensors import HEAT, MASK, OK, PIXELS, SCORE, THRESHOLD, output_shapes


class Task(Enum):
    """What the graph is run for. Each has a runner of its own."""

    WHOLE_SCAN = auto()
    SEARCH = auto()
    """A tile's heat map, without the work that only a mask needs."""
    OUTLINE = auto()
    """A tile's mask."""


_TILE_ROWS = {Task.SEARCH: 1024, Task.OUTLINE: 192}
"""A tile's context is computed twice, so searched tiles are long. Outlined ones hold little more than a defect."""


@dataclass(frozen=True)
class Outputs:
    """What the graph returned for one scan. The caller owns the arrays."""

    ok: bool
    score: float
    mask: NDArray[np.uint8]
    """(rows, width / 8): `np.packbits` along each row. Empty from a search."""
    heat: Floats
    """(rows / 8, width / 8)"""

    def checked(self, threshold: float) -> Self:
        """The verdict, the score and the heat map are three views of one answer. A failing engine splits them."""
        peak = float(self.heat.max())
        if not math.isfinite(self.score) or not math.isfinite(peak):
            raise EngineError("the engine returned a score that is not a number")
        if self.ok != (self.score <= np.float32(threshold)) or peak != self.score:
            raise EngineError(f"the engine contradicts itself: ok={self.ok}, score {self.score}, highest cell {peak}")
        return self

    def marks(self, width: int) -> Bools:
        """(rows, width)"""
        return np.unpackbits(self.mask, axis=1, count=width).view(bool)


class Segmenter:
    """Any number of threads may use it."""

    def __init__(
        self, graph: onnx.ModelProto, contract: SegmenterContract, geometry: Geometry, backend: Backend
    ) -> None:
        self._graph, self.contract, self.geometry, self.backend = graph, contract, geometry, backend
        self.tiles_parts = contract.tileable and not backend.uses_gpu
        """A GPU answers a whole scan at once, so only its webs are tiled."""
        self._runners: dict[Task, Runner] = {}
        self._opening = threading.Lock()
        runner = self.runner(Task.SEARCH if self.tiles_parts else Task.WHOLE_SCAN)
        self.device, self.precision = runner.device, runner.precision

    def run(self, task: Task, pixels: Pixels, threshold: float, *, prepare: bool = False) -> Outputs:
        """`pixels` has the model's channels, in any memory layout. `prepare` says that many of its shape will come."""
        # OpenVINO would read beyond an empty array, and can crash.
        if not pixels.size:
            raise EngineError("the engine was given no pixels")
        runner, pixels = self.runner(task), np.ascontiguousarray(pixels).reshape(*pixels.shape[:2], -1)
        if prepare:
            runner.prepare(pixels.shape)
        found = runner.run({PIXELS: pixels, THRESHOLD: floats([threshold])})
        mask = found.get(MASK, np.zeros((0, 0), np.uint8))
        return Outputs(bool(found[OK][0]), float(found[SCORE][0]), mask, found[HEAT]).checked(threshold)

    def tile_rows(self, task: Task) -> int:
        """How many rows a usual tile judges."""
        return self.contract.in_strides(_TILE_ROWS[task])

    def context_rows(self, task: Task) -> int:
        """How many more it needs above and below those."""
        reach_px = self.contract.mask_reach_px if task is Task.OUTLINE else self.contract.heat_reach_px
        # So that no tile is shorter than the shortest scan that a graph takes.
        return self.contract.in_strides(max(reach_px, MIN_SIDE_PX // 2))

    def runner(self, task: Task) -> Runner:
        """Compiled when it is first asked for."""
        if task not in self._runners:
            with self._opening:
                if task not in self._runners:
                    self._runners[task] = self._open(task)
        return self._runners[task]

    def close(self) -> None:
        for runner in self._runners.values():
            runner.close()

    def _open(self, task: Task) -> Runner:
        contract, geometry, rows = self.contract, self.geometry, self.geometry.lines
        if task is not Task.WHOLE_SCAN:
            height = self.tile_rows(task) + 2 * self.context_rows(task)
            rows = Extent(MIN_SIDE_PX, height, 2 * height)
        graph = specialise(self._graph, contract, tile=task is not Task.WHOLE_SCAN, mask=task is not Task.SEARCH)
        runner = open_runner(self.backend, graph, contract, scan_sizes(rows, geometry.width, contract.channels))
        if task is Task.OUTLINE:
            usual_rows = rows.typical if geometry.full_turn else min(rows.typical, geometry.lines.typical)
            runner.prepare((usual_rows, geometry.width.typical, contract.channels))
        return runner


def scan_sizes(rows: Extent, width: Extent, channels: int) -> Sizes:
    return Sizes(
        smallest=(rows.min, width.min, channels),
        typical=(rows.typical, width.typical, channels),
        largest=(rows.max, width.max, channels),
        outputs=lambda shape: output_shapes(*shape[:2]),
    )
