"""Pixels to a result. The server, the command line and calibration all come through here."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from typing import Self

import numpy as np

from flawline.errors import EngineError, FlawlineError, PartError
from flawline.mask import Mask
from flawline.result import Defect, ModelInfo, Result, Verdict
from flawline.scan import Pixels, check_pixels
from flawline_engine.backends import FASTEST_FIRST, Backend, open_engine
from flawline_engine.backends.base import Engine, Outputs
from flawline_engine.defects import describe
from flawline_engine.graph import specialise
from flawline_engine.model import Model
from flawline_engine.plausibility import check_plausible
from flawline_engine.self_test import self_test

GREY, COLOUR = 1, 3
_log = logging.getLogger(__name__)


class Inspector:
    """One model on one backend. Any number of threads may inspect at once."""

    def __init__(self, model: Model, backend: Backend, threshold: float, warm: Sequence[int]) -> None:
        self.model, self._backend = model, backend
        self._engines: dict[int, Engine] = {}
        self._opening = threading.Lock()
        try:
            engine, *_ = [self._engine(channels) for channels in warm]
        except BaseException:
            self.close()
            raise
        metadata = model.metadata
        self.info = ModelInfo(
            name=model.name,
            sha256=model.sha256,
            backend=backend.partition("-")[0],
            device=engine.device,
            precision=engine.precision,
            architecture=metadata.architecture,
            threshold=float(np.float32(threshold)),
            geometry=metadata.geometry,
        )

    @classmethod
    def open(
        cls,
        model: Model,
        backend: Backend = Backend.AUTO,
        threshold: float | None = None,
        warm: Sequence[int] = (GREY,),
    ) -> Self:
        """The engines in `warm` are built and tested now, and any other when its first scan arrives."""
        threshold = model.metadata.calibration.threshold if threshold is None else threshold
        if not 0 < np.float32(threshold) < 1:
            raise FlawlineError(f"the threshold must lie between 0 and 1, got {threshold}")
        reasons = []
        for candidate in FASTEST_FIRST if backend is Backend.AUTO else [backend]:
            try:
                inspector = cls(model, candidate, threshold, warm)
            except EngineError as error:
                reasons.append(f"{candidate}: {error}")
                continue
            for reason in reasons:
                _log.info("Not using %s", reason)
            why = "the fastest that works here" if backend is Backend.AUTO else "as asked"
            info = inspector.info
            _log.info("%s runs on %s (%s, %s), %s", info.name, info.backend, info.device, info.precision, why)
            return inspector
        raise EngineError(f"cannot run {model.name} on " + "; nor on ".join(reasons))

    def inspect(self, pixels: Pixels, part_id: str = "", *, threshold: float | None = None) -> Result:
        """Whatever goes wrong with this part is its ERROR result."""
        try:
            return self._inspect(check_pixels(pixels), part_id, float(np.float32(threshold or self.info.threshold)))
        except PartError as error:
            return Result.failed(part_id, error, self.info)

    def close(self) -> None:
        while self._engines:
            self._engines.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _inspect(self, pixels: Pixels, part_id: str, threshold: float) -> Result:
        info, started = self.info, time.perf_counter()
        lines, width = pixels.shape[:2]
        info.geometry.check(lines, width)
        check_plausible(pixels, self.model.metadata.exposure)
        checked = time.perf_counter()

        planes = np.atleast_3d(pixels)
        outputs = self._engine(planes.shape[2]).run(planes, threshold)
        inferred = time.perf_counter()

        _check_consistent(outputs, threshold)
        defects: tuple[Defect, ...] = ()
        mask, count = Mask.clean(lines, width), 0
        if not outputs.ok:
            mask, defects, count = describe(outputs, threshold, width, info.geometry)
        stages = {
            "check": checked - started,
            "engine": inferred - checked,
            "defects": time.perf_counter() - inferred,
        }
        return Result(
            part_id,
            Verdict.OK if outputs.ok else Verdict.NOK,
            score=outputs.score,
            threshold=threshold,
            defects=defects,
            defect_count=count,
            mask_runs=mask,
            model=info.name,
            model_sha256=info.sha256,
            backend=info.backend,
            timings_ms={stage: 1000 * seconds for stage, seconds in stages.items()},
        )

    def _engine(self, channels: int) -> Engine:
        with self._opening:
            if channels not in self._engines:
                metadata = self.model.metadata
                engine = open_engine(self._backend, specialise(self.model.proto, channels), metadata.geometry)
                try:
                    self_test(engine, channels, metadata.known_answer, metadata.geometry)
                except BaseException:
                    engine.close()
                    raise
                self._engines[channels] = engine
            return self._engines[channels]


def _check_consistent(outputs: Outputs, threshold: float) -> None:
    """The verdict, the score and the heat map are three views of one answer. A failing engine splits them."""
    peak = float(outputs.heat.max())
    if not math.isfinite(outputs.score) or not math.isfinite(peak):
        raise EngineError("the engine returned a score that is not a number")
    if outputs.ok != (outputs.score <= threshold) or peak != outputs.score:
        raise EngineError(f"the engine contradicts itself: ok={outputs.ok}, score {outputs.score}, highest cell {peak}")
