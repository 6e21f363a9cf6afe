"""A model's engines on one backend, and the choice between tiles and whole scans."""

import threading
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import onnx

from flawline.metadata import MIN_SIDE_PX, Extent, Geometry
from flawline.scan import Pixels
from flawline_engine.backends import Backend, open_engine, uses_gpu
from flawline_engine.backends.base import Engine, Outputs
from flawline_engine.folding import fold_resizes
from flawline_engine.graph import Processing, assemble, network_of, specialise
from flawline_engine.model import Model
from flawline_engine.self_test import known_scan, self_test
from flawline_engine.sweep import LONG_LINES, OUTLINED_LINES, SHORT_LINES, Pass, Sweep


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
        self.tiled = self.tileable and not uses_gpu(backend)
        self._passes: tuple[Pass, Pass] | None = None
        self._opening = threading.Lock()
        with ExitStack() as self._engines:
            self._whole = self.passes()[0].engine if self.tiled else self._open_whole()
            self.device, self.precision = self._whole.device, self._whole.precision
            # The second run takes the path that parts will take, a CUDA graph included.
            self.self_test()
            self.self_test()
            if self.tiled:
                self._warm_tiles()
            self._engines = self._engines.pop_all()

    def segment(self, scan: Pixels, threshold: float) -> Outputs:
        if self.tiled:
            return self.sweep(scan.shape, threshold, wraps=self._geometry.full_turn).finish(scan)
        return self._whole.run(scan, threshold)

    def sweep(self, shape: tuple[int, int], threshold: float, *, wraps: bool) -> Sweep:
        return Sweep(*self.passes(), shape, threshold, wraps=wraps)

    def self_test(self) -> None:
        self_test(self.segment, self._model.metadata.known_answer, self._geometry)

    def close(self) -> None:
        self._engines.close()

    def _open_whole(self) -> Engine:
        if self._processing.lean or uses_gpu(self._backend):
            return self._open(whole_scan_graph(self._model), self._geometry)
        return self._open(
            specialise(assemble(fold_resizes(network_of(self._model.proto)), self._processing)), self._geometry
        )

    def passes(self) -> tuple[Pass, Pass]:
        """The engines for tiles, built when they are first asked for."""
        with self._opening:
            if self._passes is None:
                # A tile is cut with the other end of a full turn already attached.
                graph = assemble(network_of(self._model.proto), replace(self._processing, full_turn=False))
                self._passes = (
                    self._pass(graph, LONG_LINES, outline=False),
                    self._pass(graph, OUTLINED_LINES, outline=True),
                )
            return self._passes

    def _pass(self, graph: onnx.ModelProto, lines: int, *, outline: bool) -> Pass:
        context = self._processing.context_lines(outline=outline)
        height = lines + 2 * context
        usual = height if self._geometry.full_turn else min(height, self._geometry.lines.typical)
        tiles = replace(self._geometry, lines=Extent(MIN_SIDE_PX, usual, 2 * height))
        return Pass(self._open(specialise(graph, outline=outline), tiles), context)

    def _open(self, graph: onnx.ModelProto, geometry: Geometry) -> Engine:
        engine = open_engine(self._backend, graph, geometry)
        self._engines.callback(engine.close)
        return engine

    def _warm_tiles(self) -> None:
        """The first tile of each height costs a compilation. These are the heights that a camera's pace leads to."""
        answer, geometry = self._model.metadata.known_answer, self._geometry
        scan = known_scan(answer.good_patch, answer.good_patch, geometry)
        find, _ = self.passes()
        if len(scan) > LONG_LINES:
            for lines in (SHORT_LINES, 2 * SHORT_LINES):
                find.engine.run(np.resize(scan, (lines + 2 * find.context, scan.shape[1])), answer.threshold)
            sweep = self.sweep(scan.shape, answer.threshold, wraps=geometry.full_turn)
            while sweep.ready_lines(len(scan)):
                sweep.advance(scan)
            sweep.finish(scan)
