"""Pixels to a result. The server, the command line and evaluation all come through here."""

import functools
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Self

import numpy as np

from flawline.classification import UNKNOWN
from flawline.errors import Cause, EngineError, FlawlineError, ModelError, PartError
from flawline.mask import Mask
from flawline.result import Defect, ModelInfo, Result, Verdict
from flawline.scan import Pixels, RawPixels, Strip, format_of
from flawline_engine.backends import Backend
from flawline_engine.backends.opening import open_fastest
from flawline_engine.capture.checks import Checks, Limits
from flawline_engine.capture.derived import limits_of
from flawline_engine.capture.measuring import Measurer
from flawline_engine.capture.recent import Sender
from flawline_engine.capture.rows import Rows
from flawline_engine.inspection.assembly import RowBuffer, StripOrder
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.inspection.defects import describe
from flawline_engine.inspection.second_stage import Judged, cut_windows, name_defects
from flawline_engine.inspection.segmenter import Outputs, Segmenter
from flawline_engine.inspection.self_test import self_test
from flawline_engine.inspection.tiled_scan import TiledScan, plan_stops
from flawline_engine.model import DEMO, Model

_log = logging.getLogger(__name__)


class Timings(defaultdict[str, float]):
    """Milliseconds, by stage."""

    @contextmanager
    def of(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self[stage] += 1000 * (time.perf_counter() - started)


class Inspector:
    """One model on one backend, self-tested and warm. Any number of threads may inspect at once."""

    def __init__(self, model: Model, backend: Backend, threshold: float) -> None:
        metadata = model.metadata
        self.model, self.limits = model, Limits(*limits_of(metadata))
        self.segmenter = Segmenter(model.proto, metadata.contract, metadata.geometry, backend)
        with ExitStack() as on_failure:
            on_failure.callback(self.segmenter.close)
            self_test(self.segmenter, metadata.known_answer, prepare=True)
            # The second run takes the path that parts will take, a CUDA graph included.
            started = time.perf_counter()
            self.self_test()
            self.self_test_ms = 1000 * (time.perf_counter() - started)
            on_failure.pop_all()
        self.device, self.precision = self.segmenter.device, self.segmenter.precision
        self.info = ModelInfo(
            name=model.name,
            sha256=model.sha256,
            backend=backend.runtime,
            device=self.device,
            precision=self.precision,
            architecture=metadata.architecture,
            threshold=float(np.float32(threshold)),
            geometry=metadata.geometry,
            bits=metadata.bits,
            demo=metadata.name == DEMO,
        )
        self._has_failed = False
        self.classifier: Classifier | None = None
        try:
            self.classifier = Classifier(model.classifier, backend) if model.classifier else None
        except Exception as error:
            _log.error("The defects of %s will be unknown, because its classifier cannot run: %s", model.name, error)

    @classmethod
    def open(cls, model: Model, backend: Backend = Backend.AUTO, threshold: float | None = None) -> Self:
        threshold = model.metadata.calibration.threshold if threshold is None else threshold
        if not 0 < np.float32(threshold) < 1:
            raise FlawlineError(f"the threshold must lie between 0 and 1, got {threshold}")
        if model.metadata.rules is not None:
            raise ModelError(f"{model.name} has rules, which this release cannot apply: upgrade Flawline")
        return open_fastest(model.name, backend, lambda candidate: cls(model, candidate, threshold))

    def inspect(
        self, pixels: RawPixels, part_id: str = "", *, threshold: float | None = None, bits: int | None = None
    ) -> Result:
        """A whole scan. Any fault is its ERROR result. An engine that has failed must first pass its self-test."""
        inspection = PartInspection(self, part_id, threshold)
        try:
            pixel_format = format_of(pixels, bits=bits or self.info.bits)
            self.info.geometry.check(*pixels.shape[:2])
            inspection.add(Strip(0, pixel_format, pixels))
            if self._has_failed:
                self.self_test()
                self._has_failed = False
            judged = inspection.finish()
        except PartError as error:
            self._has_failed |= isinstance(error, EngineError)
            return Result.failed(part_id, error, self.info)
        return name_defects(self.classifier, judged) if self.classifier and judged.needs_names else judged.result

    def verdict(
        self, part_id: str, outputs: Outputs, threshold: float, checks: Checks, timings: Timings, *, wraps: bool
    ) -> Result:
        """The one place where an OK is made, for a part and for a web's section."""
        defects: tuple[Defect, ...] = ()
        metadata, width = self.model.metadata, checks.width
        if outputs.ok:
            with timings.of("check"):
                checks.before_ok()
            mask, count = Mask.clean(len(outputs.mask), width), 0
        else:
            with timings.of("defects"):
                spread, scale = metadata.contract.mask_spread_cells, metadata.geometry.px_per_mm
                kind = UNKNOWN if metadata.classifier else None
                mask, defects, count = describe(outputs, threshold, width, spread, scale, wraps=wraps, kind=kind)
        return Result(
            part_id,
            Verdict.OK if outputs.ok else Verdict.NOK,
            score=outputs.score,
            threshold=threshold,
            defects=defects,
            defect_count=count,
            mask_runs=mask,
            model=self.info.name,
            model_sha256=self.info.sha256,
            backend=self.info.backend,
            timings_ms=dict(timings),
            brightness=checks.brightness(),
            focus=checks.focus(),
        )

    def measurer(self, most_rows: int) -> Measurer:
        return Measurer(self.info.geometry, most_rows, whole_width=self.model.metadata.capture is None)

    def self_test(self) -> None:
        self_test(self.segmenter, self.model.metadata.known_answer)

    def prepare_for_strips(self) -> None:
        """Compile and test the tiles that a camera's pace leads to: all the early ones, or all but the last."""
        if count := len(plan_stops(self.segmenter)):
            for early_tiles in (count, count - 1):
                self_test(self.segmenter, self.model.metadata.known_answer, prepare=True, early_tiles=early_tiles)

    def close(self) -> None:
        self.segmenter.close()
        if self.classifier:
            self.classifier.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class PartInspection:
    """One part: `add` its strips, `advance` for each tile that has arrived if there is time, and `finish`.

    One thread adds and never waits, while any others do the work.
    """

    is_behind = False
    """There is always room for the next strip."""

    def __init__(
        self, inspector: Inspector, part_id: str, threshold: float | None = None, sender: Sender | None = None
    ) -> None:
        """With a `sender`, rows that its line has sent before overrule an OK."""
        self._inspector, self._part_id, self._sender = inspector, part_id, sender
        self._geometry = geometry = inspector.info.geometry
        self._threshold = float(np.float32(threshold or inspector.info.threshold))
        self._order = StripOrder(geometry)
        self._rows = RowBuffer(geometry.lines.max, inspector.segmenter.contract.channels)
        self._measurer = inspector.measurer(geometry.lines.max)
        self._tiles: TiledScan | None = None
        self._timings = Timings(float, check=0.0, engine=0.0, defects=0.0)
        self._failure: str | None = None
        self._working = threading.Lock()
        self._is_remembered = self.is_complete = self.is_finished = False

    @property
    def scan(self) -> Pixels | None:
        """In grey, once all of it has come."""
        return self._rows.grey if self.is_complete else None

    def add(self, strip: Strip) -> None:
        """The strip's pixels must not change afterwards."""
        self._order.accept(strip)
        if self._order.rows > (most := self._geometry.lines.max):
            raise self._geometry.refusal(f"over {most} lines long", "mark each scan's last strip")
        if len(strip.pixels):
            self._rows.append(strip)
            self._tiles = self._tiles or TiledScan(self._inspector.segmenter, self._threshold, strip.pixels.shape[1])

    def end(self) -> None:
        self.is_complete = True

    def tiles_arrived(self) -> int:
        return self._tiles.tiles_arrived(self._order.rows) if self._tiles else 0

    def advance(self) -> None:
        """Do one tile's share of the work. A failure is raised, and is also the result that `finish` gives."""
        with self._working:
            if self.is_complete or self._failure or not self._tiles:
                return
            try:
                with self._timings.of("check"):
                    self._measurer.extend(self._rows.grey)
                with self._timings.of("engine"):
                    self._tiles.advance(self._rows.pixels)
            except Exception as error:
                self._failure = str(error) if isinstance(error, EngineError) else f"a tile failed: {error!r}"
                raise

    def finish(self) -> Judged:
        """Check the capture, search what is left, and give the verdict. A failure of the engine is raised."""
        grey, timings, focus, self.is_finished = self._rows.grey, self._timings, None, True
        with self._working:
            try:
                if self._failure:
                    raise PartError(Cause.ENGINE_FAILURE, self._failure)
                if not self._tiles:
                    raise PartError(Cause.MALFORMED_SCAN, "the scan has no pixels")
                self._geometry.check(*grey.shape)
                with timings.of("check"):
                    checks = Checks(self._measurer.finish(grey), self._inspector.limits, self._sender)
                    self._is_remembered, focus = True, checks.focus()
                    checks.before_verdict()
                with timings.of("engine"):
                    outputs = self._tiles.finish(self._rows.pixels)
                wraps = self._geometry.full_turn
                result = self._inspector.verdict(self._part_id, outputs, self._threshold, checks, timings, wraps=wraps)
            except EngineError:
                raise
            except PartError as error:
                result = replace(Result.failed(self._part_id, error, self._inspector.info), focus=focus)
        return Judged(0, len(grey), result, functools.partial(cut_windows, result.defects, grey))

    def abandon(self) -> None:
        """If it was never checked, its rows are in the camera's buffers all the same. This never waits."""
        if self._sender and not self._is_remembered and len(grey := self._rows.grey) > 1:
            rows = Rows(self._measurer.sample(grey))
            self._sender.recent.add(self._sender, rows.prints, rows.distinctive)
