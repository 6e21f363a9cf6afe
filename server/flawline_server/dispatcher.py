"""The bounded queue between the event loop, which receives parts, and the threads that inspect them."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from flawline import wire
from flawline.errors import Cause, EngineError, PartError
from flawline.result import Result
from flawline.v1 import inspection_pb2 as pb
from flawline_server.metrics import TOTAL, Metrics
from flawline_server.parts import Part

MAX_QUEUED_PARTS = 32
_log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, workers: int, metrics: Metrics) -> None:
        self._threads = ThreadPoolExecutor(workers, thread_name_prefix="inspect")
        self._metrics = metrics
        self._queued = 0
        metrics.queue.set_function(lambda: self._queued)

    def submit(self, part: Part) -> "asyncio.Future[pb.Result]":
        """Call from the event loop. The future always gets a result, which the metrics count once."""
        loop = asyncio.get_running_loop()
        if self._queued >= MAX_QUEUED_PARTS:
            part.fail(Cause.OVERLOADED, f"{self._queued} parts are already waiting: send fewer, or add a server")
        if part.error:
            answer: asyncio.Future[pb.Result] = loop.create_future()
            answer.set_result(self._answer(part))
            return answer
        self._queued += 1
        answer = loop.run_in_executor(self._threads, self._answer, part)
        answer.add_done_callback(self._leave)
        # A caller that goes away cancels its wait, not the inspection.
        return asyncio.shield(answer)

    def close(self) -> None:
        self._threads.shutdown()

    def _leave(self, _: object) -> None:
        self._queued -= 1

    def _answer(self, part: Part) -> pb.Result:
        started = time.perf_counter()
        result = _inspect(part)
        encoding = time.perf_counter()
        message = wire.encode_result(result)
        done = time.perf_counter()
        stages = {
            "receive": part.last_arrival - part.first_arrival,
            "queue": started - part.last_arrival,
            "encode": done - encoding,
            TOTAL: done - part.last_arrival,
        }
        message.timings_ms.update({stage: 1000 * seconds for stage, seconds in stages.items()})
        self._metrics.record(replace(result, timings_ms=message.timings_ms))
        if result.error:
            _log.warning("Part %r: %s", result.part_id, result.error)
        return message


def _inspect(part: Part) -> Result:
    part_id, inspector = part.id[: wire.MAX_ID_LENGTH], part.inspector
    try:
        if part.error:
            raise part.error
        assert inspector
        assert part.assembly
        return inspector.inspect(part.assembly.scan(), part_id)
    except PartError as error:
        return Result.failed(part_id, error, inspector.info if inspector else None)
    # Even a fault of our own must leave the part with an answer, and the stream with its other parts.
    except Exception as error:
        _log.exception("Inspecting part %r failed", part_id)
        failure = EngineError(f"the server failed: {error!r}")
        return Result.failed(part_id, failure, inspector.info if inspector else None)
