"""Pixels to a result. The server, the command line and calibration all come through here."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Self

import numpy as np

from flawline.classification import UNKNOWN
from flawline.errors import Cause, FlawlineError, PartError
from flawline.mask import Mask
from flawline.result import Defect, ModelInfo, Result, Verdict
from flawline.scan import Pixels, RawPixels, Strip, format_of
from flawline_engine.backends import Backend, open_fastest
from flawline_engine.capture.checks import Checks, Limits
from flawline_engine.capture.derived import limits_of
from flawline_engine.capture.measuring import Measurer
from flawline_engine.capture.recent import Sender
from flawline_engine.capture.rows import Rows
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.inspection.defects import describe
from flawline_engine.inspection.outputs import Outputs
from flawline_engine.inspection.second_stage import cut_windows, name_defects
from flawline_engine.inspection.segmenter import Segmenter
from flawline_engine.inspection.tiled_scan import Sweep
from flawline_engine.model import DEMO, Model

_LAST_LINES = 48
"""This close to a scan's usual end, a tile would only hold up the last one."""
_log = logging.getLogger(__name__)


class Inspector:
    """One model on one backend. Any number of threads may inspect at once."""

    def __init__(self, model: Model, backend: Backend, threshold: float) -> None:
        self.model, self.segmenter = model, Segmenter(model, backend)
        self.limits = Limits(*limits_of(model.metadata))
        self.info = ModelInfo(
            name=model.name,
            sha256=model.sha256,
            backend=backend.partition("-")[0],
            device=self.segmenter.device,
            precision=self.segmenter.precision,
            architecture=model.metadata.architecture,
            threshold=float(np.float32(threshold)),
            geometry=model.metadata.geometry,
            bits=model.metadata.bits,
            demo=model.metadata.name == DEMO,
        )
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
        return open_fastest(model.name, backend, lambda candidate: cls(model, candidate, threshold))

    def inspect(
        self, pixels: RawPixels, part_id: str = "", *, threshold: float | None = None, bits: int | None = None
    ) -> Result:
        """Whatever goes wrong with this part is its ERROR result."""
        try:
            pixel_format = format_of(pixels, bits=bits or self.info.bits)
            self.info.geometry.check(*pixels.shape[:2])
            grey = Strip(0, pixel_format, pixels).grey()
        except PartError as error:
            return Result.failed(part_id, error, self.info)
        result = Inspection(self, part_id, threshold).finish(grey)
        if self.classifier and result.defects:
            try:
                return name_defects(self.classifier, result, cut_windows(result.defects, grey))
            except Exception as error:
                _log.warning("Part %r: its defects could not be named: %s", part_id, error)
        return result

    def measurer(self, most_rows: int) -> Measurer:
        return Measurer(self.info.geometry, most_rows, whole_width=self.model.metadata.capture is None)

    def close(self) -> None:
        self.segmenter.close()
        if self.classifier:
            self.classifier.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Inspection:
    """One part, up to its verdict. Each method takes all of its grey lines so far, and any thread may call."""

    def __init__(
        self, inspector: Inspector, part_id: str, threshold: float | None = None, sender: Sender | None = None
    ) -> None:
        """With a `sender`, rows that its line has sent before overrule an OK."""
        self._inspector, self._info, self._part_id, self._sender = inspector, inspector.info, part_id, sender
        self._threshold = float(np.float32(threshold or inspector.info.threshold))
        self._measurer = inspector.measurer(self._info.geometry.lines.max)
        self._sweep: Sweep | None = None
        self._timings_ms = dict.fromkeys(("check", "engine", "defects"), 0.0)
        self._error: PartError | None = None
        self._working = threading.Lock()
        self._finished = self._is_remembered = False

    def is_due(self, pixels: Pixels) -> bool:
        """Whether a tile has arrived for `advance`."""
        return self._next_stop(pixels) is not None

    def advance(self, pixels: Pixels) -> None:
        """Do one tile's share of the work. A failure is kept for `finish`."""
        with self._working:
            if self._finished:
                return
            try:
                with self._timing("check"):
                    self._measurer.extend(pixels)
                with self._timing("engine"):
                    if stop := self._next_stop(pixels):
                        self._sweeping(pixels).advance(pixels, stop)
            except PartError as error:
                self._error = error

    def finish(self, pixels: Pixels) -> Result:
        with self._working:
            self._finished, focus = True, None
            try:
                if self._error:
                    raise self._error
                if not len(pixels):
                    raise PartError(Cause.MALFORMED_SCAN, "the scan has no pixels")
                self._info.geometry.check(*pixels.shape)
                with self._timing("check"):
                    checks = Checks(self._measurer.finish(pixels), self._inspector.limits, self._sender)
                    self._is_remembered, focus = True, checks.focus()
                    checks.before_verdict()
                with self._timing("engine"):
                    outputs = self._inspector.segmenter.finish(pixels, self._threshold, self._sweep)
                return self.conclude(outputs, checks, pixels.shape, wraps=self._info.geometry.full_turn)
            except PartError as error:
                return replace(Result.failed(self._part_id, error, self._info), focus=focus)

    def abandon(self, pixels: Pixels) -> None:
        """For a part that got no verdict. Its rows are in the camera's buffers all the same. This never waits."""
        if self._sender and not self._is_remembered and len(pixels) > 1:
            rows = Rows(self._measurer.sample(pixels))
            self._sender.recent.add(self._sender, rows.prints, rows.distinctive)

    def conclude(self, outputs: Outputs, checks: Checks, shape: tuple[int, int], *, wraps: bool) -> Result:
        """The one place where an OK is made."""
        info, threshold = self._info, self._threshold
        defects: tuple[Defect, ...] = ()
        mask, count = Mask.clean(*shape), 0
        if outputs.checked(threshold).ok:
            with self._timing("check"):
                checks.before_ok()
        else:
            scale, kind = info.geometry.px_per_mm, UNKNOWN if self._inspector.model.metadata.classifier else None
            with self._timing("defects"):
                mask, defects, count = describe(outputs, threshold, shape[1], scale, wraps=wraps, kind=kind)
        return Result(
            self._part_id,
            Verdict.OK if outputs.ok else Verdict.NOK,
            score=outputs.score,
            threshold=threshold,
            defects=defects,
            defect_count=count,
            mask_runs=mask,
            model=info.name,
            model_sha256=info.sha256,
            backend=info.backend,
            timings_ms=self._timings_ms,
            brightness=checks.brightness(),
            focus=checks.focus(),
        )

    def _next_stop(self, pixels: Pixels) -> int | None:
        stops = self._inspector.segmenter.stops
        if self._error or not stops or not stops[0] < len(pixels) < self._info.geometry.lines.typical - _LAST_LINES:
            return None
        return next((stop for stop in stops if self._sweeping(pixels).can_reach(stop, len(pixels))), None)

    def _sweeping(self, pixels: Pixels) -> Sweep:
        if self._sweep is None:
            geometry = self._info.geometry
            shape = geometry.lines.max, pixels.shape[1]
            self._sweep = self._inspector.segmenter.sweep(shape, self._threshold, wraps=geometry.full_turn)
        return self._sweep

    @contextmanager
    def _timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._timings_ms[stage] += 1000 * (time.perf_counter() - started)
