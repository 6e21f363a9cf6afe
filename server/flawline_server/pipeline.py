"""The one way through the server, for a part or a web's section and by whatever call it came."""

import asyncio
import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from flawline import wire
from flawline.errors import Cause, EngineError, PartError
from flawline.result import Result
from flawline.scan import Pixels
from flawline.v1 import inspection_pb2 as pb
from flawline_engine.capture.recent import RecentRows
from flawline_engine.inspection.second_stage import Judged
from flawline_server.admission import Admission
from flawline_server.classifier_queue import ClassifierQueue
from flawline_server.jobs import Admitted, Job, Part, Web
from flawline_server.journal.recorder import Recorder
from flawline_server.metrics import Metrics
from flawline_server.models import Models
from flawline_server.scheduler import Scheduler
from flawline_server.settings import Settings
from flawline_server.supervision import Supervisor

MAX_REMEMBERED_LINES = 64
"""The lines whose recent rows are kept are those that have sent last. Each takes up to 10 MB."""
HUNG_S = 5
_LOOK_S = 0.1
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    result: pb.Result
    rows: int
    """How many the result covers."""


class Pipeline:
    """Used from the event loop."""

    def __init__(
        self, settings: Settings, models: Models, metrics: Metrics, recorder: Recorder, on_broken: Callable[[], None]
    ) -> None:
        self.settings, self.models, self.recorder = settings, models, recorder
        # One part already fills every core. On a GPU, a second overlaps its copies with the first one's work.
        on_gpu = all(inspector.info.precision == "fp16" for inspector in models.serving.values())
        self._scheduler = Scheduler(workers=2 if on_gpu else 1)
        self.supervisor = Supervisor(self._scheduler, max(HUNG_S, 4 * settings.deadline_ms / 1000), on_broken)
        self.classifier_queue = ClassifierQueue(self._scheduler, metrics)
        # A web may stand still for hours, so it must not take a part's place.
        self._rooms: dict[type[Job], Admission] = {Part: Admission("parts"), Web: Admission("webs")}
        # Parts that name no line count as one line, on whatever connection they come.
        self._recent_rows = functools.lru_cache(MAX_REMEMBERED_LINES)(lambda line: RecentRows())
        self._parts: dict[Part, asyncio.Task[None]] = {}
        metrics.queue.set_function(lambda: sum(room.count for room in self._rooms.values()))

    async def inspect(self, job: Job) -> Answer:
        """A part, or the next section of a web. Whatever goes wrong, even a fault of ours, is its ERROR result."""
        scan, rows, is_last = None, 0, True
        try:
            # 1. Admit. A web keeps its place from one section to the next.
            job.admitted = job.admitted or await self._admit(job)

            # 2. Feed it strips, and work on its tiles meanwhile.
            await self._feed(job, job.admitted)
            scan = job.admitted.inspection.scan

            async with job.deadline():
                # 3. Finish: the checks of the capture, the last tile and the verdict.
                judged = await self._finish(job, job.admitted)
                result = judged.result

                # 4. Name the defects, if there is time.
                if judged.needs_names:
                    result = await self.classifier_queue.name(job.admitted.inspector.classifier, judged, job)

                # 5. Check health. No verdict leaves while an engine is suspected.
                if not result.error:
                    await self.supervisor.confirm()
                message = wire.encode_result(result)
            rows, is_last = judged.lines, job.admitted.inspection.is_finished
        except Exception as error:
            result = Result.failed(job.id[: wire.MAX_ID_LENGTH], _as_part_error(error), job.info)
            message = wire.encode_result(result)
        if is_last:
            await job.end(result)

        # 6. Record. The journal is written by a thread of its own.
        job.stamp(message)
        self._record(job, replace(result, timings_ms=dict(message.timings_ms)), scan)

        # 7. Answer.
        return Answer(message, rows)

    def start(self, part: Part) -> asyncio.Future[pb.Result]:
        """Inspect it in a task of its own, so that it is recorded even if nobody waits for the answer."""
        answer: asyncio.Future[pb.Result] = asyncio.get_running_loop().create_future()
        self._parts[part] = asyncio.create_task(self._run(part, answer))
        return answer

    async def close(self) -> bool:
        """End the parts in hand, and return whether every worker has stopped. No call may be open."""
        for part in self._parts:
            part.interrupt(PartError(Cause.INCOMPLETE_SCAN, "the server stopped before a strip with `last` came"))
        while self._parts:
            await asyncio.wait(self._parts.values(), timeout=_LOOK_S)
            # The supervisor notices an engine that will never finish them.
            if fault := self.supervisor.fault:
                for part in self._parts:
                    part.give_up(EngineError(fault))
        return not self.supervisor.fault and self._scheduler.close(HUNG_S) and self.classifier_queue.close(HUNG_S)

    async def _run(self, part: Part, answer: asyncio.Future[pb.Result]) -> None:
        try:
            result = (await self.inspect(part)).result
            if not answer.cancelled():
                answer.set_result(result)
        finally:
            # Were it left without a result, its call would wait for ever.
            answer.cancel()
            del self._parts[part]
        if part.recent_rows:
            # This takes half a millisecond, so the handler sends the answer first.
            await asyncio.sleep(0)
            part.recent_rows.file()

    async def _admit(self, job: Job) -> Admitted:
        inspector = self.models.find(job.model)
        job.info, geometry = inspector.info, inspector.info.geometry
        for name, text in (("part id", job.id), ("line's name", job.line), ("ticket", job.ticket)):
            if len(text) > wire.MAX_ID_LENGTH:
                raise PartError(Cause.MALFORMED_SCAN, f"the {name} has over {wire.MAX_ID_LENGTH} characters")
        self.supervisor.check()
        # A colour scan is held in grey too.
        pixel_bytes = 1 if inspector.segmenter.contract.channels == 1 else 4
        most_bytes = pixel_bytes * geometry.lines.max * geometry.width.max
        give_up_place = self._rooms[type(job)].admit(job.peer, most_bytes, job)
        try:
            if not job.is_replay and (job.id or job.line):
                job.recent_rows = self._recent_rows(job.line)
            return Admitted(inspector, await job.begin(inspector), give_up_place)
        except BaseException:
            give_up_place()
            raise

    async def _feed(self, job: Job, admitted: Admitted) -> None:
        """Until the part's last strip has come, or the web has a section to judge."""
        inspection, tiles = admitted.inspection, list[asyncio.Future[None]]()
        advance = self.supervisor.watched(admitted.inspector, inspection.advance)
        try:
            while not inspection.is_complete:
                # A web is not read further until its rows have been searched.
                if inspection.is_behind:
                    await self._scheduler.submit(job.peer, job.rank, advance)
                elif strip := await job.next_strip():
                    inspection.add(strip)
                else:
                    inspection.end()
                while len(tiles) < job.early_tiles():
                    tiles.append(self._scheduler.submit(job.peer, job.rank, advance))
        finally:
            # Those that have not begun are less work as part of the last tile.
            for tile in tiles:
                tile.cancel()

    async def _finish(self, job: Job, admitted: Admitted) -> Judged:
        def finish() -> Judged:
            job.queued_ms = job.elapsed_ms()
            return admitted.inspection.finish()

        return await self._scheduler.submit(job.peer, job.rank, self.supervisor.watched(admitted.inspector, finish))

    def _record(self, job: Job, result: Result, scan: Pixels | None) -> None:
        try:
            self.recorder.add(result, job.line, scan, job.attempt)
        except Exception:
            _log.exception("Part %r could not be recorded", result.part_id)
        # Under overload, a message for each refusal would add to the load.
        if result.error and result.cause is not Cause.OVERLOADED:
            _log.warning("Part %r: %s", result.part_id, result.error)


def _as_part_error(error: Exception) -> PartError:
    if isinstance(error, PartError):
        return error
    _log.error("Inspecting failed", exc_info=error)
    return EngineError(f"the server failed: {error!r}")
