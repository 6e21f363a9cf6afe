"""One part on its way through the server, from its first strip to its one answer."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from flawline import wire
from flawline.errors import Cause, EngineError, PartError
from flawline.result import Result
from flawline.scan import Pixels
from flawline.v1 import inspection_pb2 as pb
from flawline_engine.capture.recent import Sender
from flawline_engine.inspection.assembly import Assembly
from flawline_engine.inspection.inspector import Inspection, Inspector
from flawline_engine.inspection.second_stage import cut_windows
from flawline_server.admission import Admission, Tenant
from flawline_server.classifying import Naming, awaits_names
from flawline_server.journal.recorder import Attempt, Recorder
from flawline_server.metrics import TOTAL, Metrics
from flawline_server.models import Models
from flawline_server.recent_parts import RecentParts
from flawline_server.scheduler import Workers
from flawline_server.settings import Settings
from flawline_server.supervision import Supervisor

_BURST_S = 0.012
"""A scan that arrives faster than this is inspected in one piece, which is less work than tiles are."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Station:
    """What all parts share."""

    settings: Settings
    models: Models
    workers: Workers
    naming: Naming
    supervisor: Supervisor
    metrics: Metrics
    recorder: Recorder
    parts: Admission = field(default_factory=Admission)
    webs: Admission = field(default_factory=lambda: Admission("webs"))
    """A web may stand still for hours, so it must not take a part's place."""
    recent: RecentParts = field(default_factory=RecentParts)
    answering: set[asyncio.Task[None]] = field(default_factory=set)
    """The parts that have arrived, and are not yet recorded."""

    def admit(
        self, room: Admission, first: pb.Strip, inspector: Inspector, peer: str, tenant: Tenant
    ) -> Callable[[], None]:
        for name, text in (("part id", first.part_id), ("line's name", first.line), ("ticket", first.ticket)):
            if len(text) > wire.MAX_ID_LENGTH:
                raise PartError(Cause.MALFORMED_SCAN, f"the {name} has over {wire.MAX_ID_LENGTH} characters")
        self.supervisor.check()
        geometry = inspector.info.geometry
        return room.admit(peer, geometry.lines.max * geometry.width.max, tenant)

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
        self._sender: Sender | None = None
        self._ended = False
        try:
            self._inspector = inspector = station.models.find(first.model)
            self._leave = station.admit(station.parts, first, inspector, peer, Tenant(self._slowness_s, self.fail))
            self._sender = station.recent.sender_of(first)
            self._work = Assembly(inspector.info.geometry), Inspection(inspector, self.id, sender=self._sender)
        except Exception as error:
            self.fail(as_part_error(error))

    @property
    def is_refused(self) -> bool:
        return self._error is not None and self._error.cause is Cause.OVERLOADED

    def add(self, strip: pb.Strip, *, last: bool) -> None:
        arrival, lines = time.perf_counter(), -1
        if self._work:
            lines = len(self._work[0].scan)
            try:
                self._work[0].add(wire.decode_strip(strip))
            except Exception as error:
                self.fail(as_part_error(error))
        # Empty strips must not keep a part's place for ever.
        if last or not self._work or len(self._work[0].scan) > lines:
            self.last_arrival = arrival
        self._ended = last
        self._advance()

    def fail(self, error: PartError) -> None:
        # The traceback would keep the strip's pixels alive.
        self._error = self._error or PartError(error.cause, str(error))
        self._release(judged=False)

    def answer(self) -> asyncio.Future[pb.Result]:
        """Call once. The future gets a result by the deadline, which is counted and journalled even if nobody waits."""
        self._ended = True
        answer: asyncio.Future[pb.Result] = asyncio.get_running_loop().create_future()
        self._station.answering.add(task := asyncio.create_task(self._answer(answer)))
        task.add_done_callback(self._station.answering.discard)
        return answer

    async def _answer(self, answer: asyncio.Future[pb.Result]) -> None:
        try:
            result = await self._judge()
            message = wire.encode_result(result)
            if not result.error:
                self._station.supervisor.check()
                if self._elapsed_ms() > self._deadline_ms:
                    raise self._late()
        except Exception as error:
            info = self._inspector.info if self._inspector else None
            result = Result.failed(self.id[: wire.MAX_ID_LENGTH], self._error or as_part_error(error), info)
            message = wire.encode_result(result)
        receive_ms = 1000 * (self.last_arrival - self._first_arrival)
        timings_ms = {**result.timings_ms, "receive": receive_ms, TOTAL: self._elapsed_ms()}
        message.timings_ms.update(timings_ms)
        message.deadline_ms = self._deadline_ms
        if not answer.cancelled():
            answer.set_result(message)
        if result.cause is Cause.ENGINE_FAILURE and self._inspector:
            self._station.supervisor.suspect(self._inspector)
        scan = self._work[0].scan if self._work else None
        self._release(judged=not result.error)
        # The handler that waits for the answer has its turn first.
        await asyncio.sleep(0)
        self._station.record(replace(result, timings_ms=timings_ms), self._line, scan, self._attempt)
        if self._sender:
            self._sender.recent.file()

    async def _judge(self) -> Result:
        if self._error:
            raise self._error
        assert self._work
        assert self._inspector
        station, (assembly, inspection) = self._station, self._work

        def finish() -> Result:
            queue_ms = self._elapsed_ms()
            result = inspection.finish(assembly.scan)
            return replace(result, timings_ms={**result.timings_ms, "queue": queue_ms})

        try:
            async with asyncio.timeout((self._deadline_ms - self._elapsed_ms()) / 1000):
                result = await station.workers.submit(self._peer, self._first_arrival, finish)
                if not result.error:
                    await station.supervisor.confirm()
        except TimeoutError:
            raise self._late() from None
        # A tile can fail while the rest of the scan waits its turn.
        if self._error:
            raise self._error
        if not awaits_names(result):
            return result
        cut = functools.partial(cut_windows, result.defects, assembly.scan)
        classifier = self._inspector.classifier
        return await station.naming.second_stage(classifier, result, cut, self._deadline_ms, self._elapsed_ms())

    def _elapsed_ms(self) -> float:
        return 1000 * (time.perf_counter() - self.last_arrival)

    def _slowness_s(self) -> float:
        """How long the whole scan takes to arrive, at its pace so far. Zero once it has."""
        if self._ended or not (self._work and self._inspector):
            return 0
        share = max(len(self._work[0].scan), 1) / self._inspector.info.geometry.lines.typical
        return (time.perf_counter() - self._first_arrival) / min(share, 1)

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
            self.fail(as_part_error(error))
        self._advance()

    def _release(self, *, judged: bool) -> None:
        if self._leave:
            self._leave()
        if self._step:
            self._step.cancel()
        work, self._work, self._leave = self._work, None, None
        if work and not judged:
            work[1].abandon(work[0].scan)

    def _late(self) -> PartError:
        return PartError(Cause.DEADLINE, f"no verdict within {self._deadline_ms} ms of the last line")


def as_part_error(error: BaseException) -> PartError:
    """Even a fault of ours must leave the part with an answer, and the stream with its other parts."""
    if isinstance(error, PartError):
        return error
    _log.error("Inspecting failed", exc_info=error)
    return EngineError(f"the server failed: {error!r}")
