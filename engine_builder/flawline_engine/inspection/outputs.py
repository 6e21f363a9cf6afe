"""A segmenter's graph, compiled."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx
from numpy.typing import NDArray

from flawline.errors import EngineError
from flawline.metadata import Geometry
from flawline.scan import Floats, Pixels
from flawline_engine.backends import Backend, open_runner
from flawline_engine.backends.base import Runner, Sizes
from flawline_engine.graph.builder import floats
from flawline_engine.graph.segmenter import HEAT, MASK, OK, PIXELS, SCORE, THRESHOLD, output_shapes


@dataclass(frozen=True)
class Outputs:
    """What the graph returned for one scan. The caller owns the arrays."""

    ok: bool
    score: float
    mask: NDArray[np.uint8]
    """(lines, width / 8): `np.packbits` along each line. Empty if the graph has no mask."""
    heat: Floats
    """(lines / 8, width / 8)"""

    def checked(self, threshold: float) -> Self:
        """The verdict, the score and the heat map are three views of one answer. A failing engine splits them."""
        peak = float(self.heat.max())
        if not math.isfinite(self.score) or not math.isfinite(peak):
            raise EngineError("the engine returned a score that is not a number")
        if self.ok != (self.score <= np.float32(threshold)) or peak != self.score:
            raise EngineError(f"the engine contradicts itself: ok={self.ok}, score {self.score}, highest cell {peak}")
        return self


@dataclass(frozen=True)
class Engine:
    runner: Runner
    preparing: bool = False
    """Whether each shape that it runs is one of which many will come."""

    def run(self, pixels: Pixels, threshold: float) -> Outputs:
        """`pixels` is (lines, width), in any memory layout. Any number of threads may call."""
        # OpenVINO would read beyond an empty array, and can crash.
        if not pixels.size:
            raise EngineError("the engine was given no pixels")
        if self.preparing:
            self.prepare(pixels.shape)
        found = self.runner.run({PIXELS: np.ascontiguousarray(pixels)[:, :, None], THRESHOLD: floats([threshold])})
        mask = found.get(MASK, np.zeros((0, 0), np.uint8))
        return Outputs(bool(found[OK][0]), float(found[SCORE][0]), mask, found[HEAT])

    def prepare(self, shape: tuple[int, int]) -> None:
        self.runner.prepare((*shape, 1))

    def close(self) -> None:
        self.runner.close()


def scan_sizes(geometry: Geometry) -> Sizes:
    lines, width = geometry.lines, geometry.width
    shapes = (lines.min, width.min, 1), (lines.typical, width.typical, 1), (lines.max, width.max, 1)
    return Sizes(*shapes, lambda shape: output_shapes(*shape[:2]))


def open_engine(backend: Backend, graph: onnx.ModelProto, geometry: Geometry) -> Engine:
    """Compile `graph`, as `specialise` returns it, for exactly this backend."""
    return Engine(open_runner(backend, graph, scan_sizes(geometry)))
