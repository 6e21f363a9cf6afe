"""A model's engines on one backend, and the choice between tiles and whole scans."""

import functools
import math
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import onnx

from flawline.metadata import MIN_SIDE_PX, Extent, Geometry
from flawline.scan import Pixels
from flawline_engine.backends import Backend, uses_gpu
from flawline_engine.graph.fold_resizes import fold_resizes
from flawline_engine.graph.pack_pixels import widen_stems
from flawline_engine.graph.segmenter import MULTIPLE_PX, Processing, assemble, network_of, specialise
from flawline_engine.inspection.outputs import Engine, Outputs, open_engine
from flawline_engine.inspection.self_test import self_test
from flawline_engine.inspection.tiled_scan import OUTLINED_LINES, Pass, Sweep
from flawline_engine.model import Model

LONG_LINES = 1024
"""A tile's context is computed twice, so tiles are long unless an answer is near."""
_TAIL_LINES, _SHORT_LINES = 208, 160
"""What is left for after the last line, and the tile before that. Each takes less time than a camera needs for it."""
_ONE_TILE_PX = 6_000_000
"""A scan up to this size that has arrived whole is not cut up."""


def whole_scan_graph(model: Model) -> onnx.ModelProto:
    """What a GPU is given. It answers a whole scan at once, so tiles would gain it nothing."""
    return specialise(model.proto)


class Segmenter:
    """Built, self-tested and warm. Any number of threads may use it."""

    def __init__(self, model: Model, backend: Backend) -> None:
        self._model, self._backend, self._geometry = model, backend, model.metadata.geometry
        self._processing = processing = Processing.of(model.metadata)
        self.tileable = processing.lean and all(band.axis == "x" for band in processing.ignored)
        """False where the result depends on whole-scan statistics or on lines' numbers."""
        self._tiled = self.tileable and not uses_gpu(backend)
        self.stops = self._plan() if self._tiled else []
        """Where the tiles end that can be searched before the last line. Only the final one is short."""
        self._passes: tuple[Pass, Pass] | None = None
        self._opening = threading.Lock()
        with ExitStack() as self._engines:
            self._whole = self.passes()[0].engine if self._tiled else self._open_whole()
            self.device, self.precision = self._whole.runner.device, self._whole.runner.precision
            self_test(
                lambda scan, threshold: self._rehearse(scan, threshold, ()), model.metadata.known_answer, self._geometry
            )
            # The second run takes the path that parts will take, a CUDA graph included.
            self.self_test()
            self._engines = self._engines.pop_all()

    def finish(self, scan: Pixels, threshold: float, sweep: Sweep | None = None) -> Outputs:
        """`sweep` holds whatever was done while the scan arrived."""
        if not self._tiled:
            return self._whole.run(scan, threshold)
        sweep = sweep or self.sweep(scan.shape, threshold, wraps=self._geometry.full_turn)
        if scan.size > _ONE_TILE_PX or (self.stops and sweep.searched >= self.stops[0]):
            for stop in self.stops[:-1]:
                if sweep.can_reach(stop, len(scan)):
                    sweep.advance(scan, stop)
        return sweep.finish(scan)

    def sweep(self, shape: tuple[int, int], threshold: float, *, wraps: bool) -> Sweep:
        return Sweep(*self.passes(), shape, threshold, wraps=wraps)

    def self_test(self) -> None:
        self_test(self.finish, self._model.metadata.known_answer, self._geometry)

    def prepare_for_strips(self) -> None:
        """Compile and test the tiles that a camera's pace leads to."""
        for stops in (self.stops, self.stops[:-1]) if self.stops else ():
            rehearse = functools.partial(self._rehearse, stops=stops)
            self_test(rehearse, self._model.metadata.known_answer, self._geometry)

    def passes(self) -> tuple[Pass, Pass]:
        """The engines for tiles, built when they are first asked for."""
        with self._opening:
            if self._passes is None:
                # A tile is cut with the other end of a full turn already attached.
                graph = assemble(self._network(), replace(self._processing, full_turn=False))
                self._passes = (
                    self._pass(graph, LONG_LINES, outline=False),
                    self._pass(graph, OUTLINED_LINES, outline=True),
                )
            return self._passes

    def close(self) -> None:
        self._engines.close()

    def _plan(self) -> list[int]:
        context = self._processing.context_lines(outline=False)
        head = context if self._geometry.full_turn else 0
        blocks = (self._geometry.lines.typical - max(_TAIL_LINES, context) - _SHORT_LINES - head) // MULTIPLE_PX
        if blocks * MULTIPLE_PX < LONG_LINES // 2:
            return []
        count = math.ceil(blocks * MULTIPLE_PX / LONG_LINES)
        stops = [head + blocks // count * MULTIPLE_PX * number for number in range(1, count + 1)]
        return [*stops, head + blocks * MULTIPLE_PX + _SHORT_LINES]

    def _rehearse(self, scan: Pixels, threshold: float, stops: Sequence[int]) -> Outputs:
        """Segment `scan`, and have the engines prepare for each shape on the way."""
        if not self._tiled:
            return replace(self._whole, preparing=True).run(scan, threshold)
        find, outline = self.passes()
        sweep = Sweep(
            replace(find, engine=replace(find.engine, preparing=True)),
            outline,
            scan.shape,
            threshold,
            wraps=self._geometry.full_turn,
        )
        for stop in stops:
            sweep.advance(scan, stop)
        return self.finish(scan, threshold, sweep)

    def _network(self) -> onnx.GraphProto:
        network = network_of(self._model.proto)
        if uses_gpu(self._backend):
            return network
        network = network if self._processing.lean else fold_resizes(network)
        return widen_stems(network) if self._backend.startswith(Backend.OPENVINO) else network

    def _open_whole(self) -> Engine:
        if uses_gpu(self._backend):
            return self._open(whole_scan_graph(self._model), self._geometry)
        return self._open(specialise(assemble(self._network(), self._processing)), self._geometry)

    def _pass(self, graph: onnx.ModelProto, lines: int, *, outline: bool) -> Pass:
        context = self._processing.context_lines(outline=outline)
        height = lines + 2 * context
        tiles = replace(self._geometry, lines=Extent(MIN_SIDE_PX, height, 2 * height))
        engine = self._open(specialise(graph, outline=outline), tiles)
        if outline:
            usual = height if self._geometry.full_turn else min(height, self._geometry.lines.typical)
            engine.prepare((usual, self._geometry.width.typical))
        return Pass(engine, context)

    def _open(self, graph: onnx.ModelProto, geometry: Geometry) -> Engine:
        engine = open_engine(self._backend, graph, geometry)
        self._engines.callback(engine.close)
        return engine
