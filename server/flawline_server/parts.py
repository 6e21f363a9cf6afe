"""One part on its way through the server, from its first strip to its one answer."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from flawline import wire
from flawline.errors import Cause, EngineError, PartError
from flawline.result import Result
from flawline.scan import Pixels
from flawline.v1 import inspection_pb2 as pb
from flawline_engine.assembly import Assembly
from flawline_engine.inspector import Inspection, Inspector
from flawline_engine.second_stage import cut_windows
from flawline_server.admission import Admission
from flawline_server.metrics import TOTAL, Metrics
from flawline_server.models import Models
from flawline_server.naming import Naming, awaits_names
from flawline_server.recorder import Attempt, Recorder
from flawline_server.settings import Settings
from flawline_server.supervision import Supervisor
from flawline_server.workers import Workers

_BURST_S = 0.012
"""A scan that arrives faster than this is inspected in one piece, which is less work than tiles are."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Station:
    """What all parts share."""

    settings: Settings
    models: Models
    admission: Admission
    workers: Workers
    naming: Naming
    supervisor: Supervisor
    metrics: Metrics
    recorder: Recorder

    def admit(self, first: pb.Strip, inspector: Inspector, peer: str) -> Callable[[], None]:
        for name, text in (("part id", first.part_id), ("line's name", first.line), ("ticket", first.ticket)):
            if len(text) > wire.MAX_ID_LENGTH:
                raise PartError(Cause.MALFORMED_SCAN, f"the {name} has over {wire.MAX_ID_LENGTH} characters")
        self.supervisor.check()
        geometry = inspector.info.geometry
        return self.admission.admit(peer, geometry.lines.max * geometry.width.max)

    def record(self, result: Result, line: str, scan: Pixels | None, attempt: Attempt | None = None) -> None:
        self.recorder.add(result, line, scan, attempt)
        # Under overload, a message for each refusal would add to the load.
        if result.error and result.cause is not Cause.OVERLOADED:
            _log.warning("Part %r: %s", result.part_id, result.error)


class Part:
    """Used from the event loop. Once a strip is wrong, the rest are dropped, and that error is the answer."""

    def __init__(self, station: Station, first: pb.Strip, peer: str) -> None:
        self._station, self._peer = station, peer
        self.id, self._line = first.part_id, first.line
        self._attempt = Attempt.of(first)
        self._deadline_ms = first.deadline_ms or station.settings.deadline_ms
        self._first_arrival = self.last_arrival = time.perf_counter()
        self._error: PartError | None = None
        self._inspector: Inspector | None = None
        self._work: tuple[Assembly, Inspection] | None = None
        self._leave: Callable[[], None] | None = None
        self._step: asyncio.Future[None] | None = None
        self._ended = False
        try:
            self._inspector = inspector = station.models.find(first.model)
            self._leave = station.admit(first, inspector, peer)
            self._work = Assembly(inspector.info.geometry), Inspection(inspector, self.id)
        except PartError as error:
            self.fail(error)

    @property
    def is_refused(self) -> bool:
        return self._error is not None and self._error.cause is Cause.OVERLOADED

    def add(self, strip: pb.Strip, *, last: bool) -> None:
        arrival, lines = time.perf_counter(), -1
        if self._work:
            lines = len(self._work[0].scan)
            try:
                self._work[0].add(wire.decode_strip(strip))
            except PartError as error:
                self.fail(error)
        # Empty strips must not keep a part's place for ever.
        if last or not self._work or len(self._work[0].scan) > lines:
            self.last_arrival = arrival
        self._ended = last
        self._advance()

    def fail(self, error: PartError) -> None:
        # The traceback would keep the strip's pixels alive.
        self._error = self._error or PartError(error.cause, str(error))
        self._release()

    def answer(self) -> asyncio.Future[pb.Result]:
        """Call once. The future gets a result by the deadline, which is counted and journalled even if nobody waits."""
        self._ended = True
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[pb.Result] = loop.create_future()
        if not self._work:
            self._conclude(answer, self._outcome(None))
            return answer
        assembly, inspection = self._work

        def finish() -> Result:
            queue_ms = 1000 * (time.perf_counter() - self.last_arrival)
            result = inspection.finish(assembly.scan)
            return replace(result, timings_ms={**result.timings_ms, "queue": queue_ms})

        job = self._station.workers.submit(self._peer, self._first_arrival, finish)
        timer = loop.call_later(self.last_arrival + self._deadline_ms / 1000 - time.perf_counter(), job.cancel)

        def finished(_: object) -> None:
            timer.cancel()
            if not awaits_names(result := self._outcome(job)):
                return self._conclude(answer, result)
            assert self._inspector
            cut = functools.partial(cut_windows, result.defects, assembly.scan)
            times_ms = self._deadline_ms, 1000 * (time.perf_counter() - self.last_arrival)
            naming = loop.create_task(
                self._station.naming.second_stage(self._inspector.classifier, result, cut, *times_ms)
            )
            return naming.add_done_callback(
                lambda _: self._conclude(answer, result if naming.cancelled() else naming.result())
            )

        job.add_done_callback(finished)
        return answer

    def _advance(self) -> None:
        if self._work and not self._ended and not self._step and self.last_arrival - self._first_arrival > _BURST_S:
            assembly, inspection = self._work
            if inspection.is_due(assembly.scan):
                workers = self._station.workers
                self._step = workers.submit(self._peer, self._first_arrival, lambda: inspection.advance(assembly.scan))
                self._step.add_done_callback(self._advanced)

    def _advanced(self, step: asyncio.Future[None]) -> None:
        self._step = None
        if not step.cancelled() and (error := step.exception()):
            self.fail(own_fault(error))
        self._advance()

    def _release(self) -> None:
        if self._leave:
            self._leave()
        if self._step:
            self._step.cancel()
        self._work = self._leave = None

    def _late(self) -> PartError:
        return PartError(Cause.DEADLINE, f"no verdict within {self._deadline_ms} ms of the last line")

    def _outcome(self, job: asyncio.Future[Result] | None) -> Result:
        part_id, info = self.id[: wire.MAX_ID_LENGTH], self._inspector.info if self._inspector else None
        if job is None or job.cancelled() or self._error:
            return Result.failed(part_id, self._error or self._late(), info)
        if error := job.exception():
            return Result.failed(part_id, own_fault(error), info)
        return job.result()

    def _conclude(self, answer: asyncio.Future[pb.Result], result: Result) -> None:
        station, scan = self._station, self._work[0].scan if self._work else None
        message = wire.encode_result(result)
        total_ms = 1000 * (time.perf_counter() - self.last_arrival)
        if total_ms > self._deadline_ms and not result.error:
            result = result.overruled(self._late())
            message = wire.encode_result(result)
        timings_ms = {**result.timings_ms, "receive": 1000 * (self.last_arrival - self._first_arrival), TOTAL: total_ms}
        message.timings_ms.update(timings_ms)
        message.deadline_ms = self._deadline_ms
        if not answer.cancelled():
            answer.set_result(message)
        self._release()
        if result.cause is Cause.ENGINE_FAILURE and self._inspector:
            station.supervisor.suspect(self._inspector)
        # After the handler that waits for the answer has had its turn.
        timed = replace(result, timings_ms=timings_ms)
        asyncio.get_running_loop().call_soon(station.record, timed, self._line, scan, self._attempt)


def own_fault(error: BaseException) -> PartError:
    """Even a fault of ours must leave the part with an answer, and the stream with its other parts."""
    _log.error("Inspecting failed", exc_info=error)
    return EngineError(f"the server failed: {error!r}")
