"""The two things that the pipeline inspects, as they arrive: a part, and an endless web. Used from the event loop."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass

from flawline import wire
from flawline.errors import Cause, PartError
from flawline.result import ModelInfo, Result
from flawline.scan import Strip
from flawline.v1 import inspection_pb2 as pb
from flawline_engine.capture.recent import RecentRows, Sender
from flawline_engine.inspection.inspector import Inspector, PartInspection
from flawline_engine.inspection.web import WebInspection
from flawline_server.journal.recorder import Attempt
from flawline_server.metrics import TOTAL
from flawline_server.settings import Settings

Inspection = PartInspection | WebInspection
_BURST_S = 0.012
"""A scan that arrives faster than this is inspected in one piece, which is less work than tiles are."""
_MOVING_ROWS = 256
"""Fewer rows of a web than this are a drip, and do not count as moving."""


@dataclass(frozen=True)
class Admitted:
    """What a job holds while it has a place. It keeps the model that it began with."""

    inspector: Inspector
    inspection: Inspection
    give_up_place: Callable[[], None]


class Job(ABC):
    """What its first strip said, where its strips come from, and how its time is counted."""

    rank = 0.0
    """Among one connection's work, the lowest goes first."""
    attempt: Attempt | None = None

    def __init__(self, first: pb.Strip, peer: str, deadline_ms: int) -> None:
        self.peer, self.deadline_ms = peer, deadline_ms
        self.id, self.line, self.model, self.ticket = first.part_id, first.line, first.model, first.ticket
        self.is_replay = first.replay
        self.info: ModelInfo | None = None
        self.admitted: Admitted | None = None
        self.recent_rows: RecentRows | None = None
        """Those of its line. None for a replay, and for a try-out: a scan with neither an id nor a line."""
        self.queued_ms: float | None = None
        self.is_over = False
        """Whether it takes no more strips."""

    def release(self) -> None:
        if admitted := self.admitted:
            self.admitted = None
            admitted.give_up_place()
            admitted.inspection.abandon()

    async def end(self, result: Result) -> None:
        """It has its last result."""
        self.release()
        self.is_over = True

    @abstractmethod
    async def begin(self, inspector: Inspector) -> Inspection: ...

    @abstractmethod
    async def next_strip(self) -> Strip | None:
        """None after the last one. A PartError if the rest will not come."""

    @abstractmethod
    def interrupt(self, error: PartError) -> None:
        """Have `next_strip` raise this."""

    @abstractmethod
    def slowness_s(self) -> float:
        """How slowly its sender sends. Zero while it is the server that takes the time."""

    def early_tiles(self) -> int:
        """How many tiles should have been started by now, beside receiving."""
        return 0

    def elapsed_ms(self) -> float:
        """Of the deadline."""
        return 0

    def deadline(self) -> AbstractAsyncContextManager[None]:
        """Raises a PartError if its block ends too late."""
        return nullcontext()

    def stamp(self, message: pb.Result) -> None:  # noqa: B027
        """Add its own times to its result."""


@dataclass(frozen=True)
class _Arrival:
    message: pb.Strip
    is_last: bool
    time: float


class Part(Job):
    """Its reader hands it each strip with `put`. Its deadline runs from the last one."""

    def __init__(self, first: pb.Strip, peer: str, settings: Settings) -> None:
        super().__init__(first, peer, first.deadline_ms or settings.deadline_ms)
        self.attempt, self._strip_timeout_ms = Attempt.of(first), settings.strip_timeout_ms
        self.rank = self._first_arrival = self._last_arrival = time.perf_counter()
        self._arrivals: asyncio.Queue[_Arrival | PartError] = asyncio.Queue()
        self._rows, self._is_whole = 0, False
        self._timer: asyncio.Timeout | None = None
        self._given_up: PartError | None = None

    def put(self, strip: pb.Strip, *, last: bool) -> None:
        self._arrivals.put_nowait(_Arrival(strip, last, time.perf_counter()))
        self.is_over = last

    def interrupt(self, error: PartError) -> None:
        if not self.is_over:
            self._arrivals.put_nowait(error)
            self.is_over = True

    def give_up(self, error: PartError) -> None:
        """End its wait for a verdict, with this in place of the deadline's error."""
        if self._timer and not self._timer.expired():
            self._given_up = error
            self._timer.reschedule(0)

    async def begin(self, inspector: Inspector) -> PartInspection:
        # Each trigger of a PLC is a new capture, even where the PLC never changes its part number.
        sender = Sender(self.recent_rows, self.id, retry_key=self.ticket or self.id) if self.recent_rows else None
        return PartInspection(inspector, self.id, sender=sender)

    async def next_strip(self) -> Strip | None:
        if self._is_whole:
            return None
        before, arrival = self._last_arrival, await self._next_arrival()
        strip = wire.decode_strip(arrival.message)
        self._rows, self._is_whole = self._rows + len(strip.pixels), arrival.is_last
        # Empty strips must not keep a part's place for ever.
        if not len(strip.pixels) and not arrival.is_last:
            self._last_arrival = before
        return strip

    async def end(self, result: Result) -> None:
        """A refusal is answered at once. Any other error waits for the last strip, as a verdict does."""
        self.release()
        with suppress(PartError):
            while not self.is_over and result.cause is not Cause.OVERLOADED:
                await self._next_arrival()
        self.is_over = True

    def slowness_s(self) -> float:
        """How long the whole scan takes to arrive, at its pace so far."""
        if self.is_over or not self.info:
            return 0
        share = max(self._rows, 1) / self.info.geometry.lines.typical
        return (time.perf_counter() - self._first_arrival) / min(share, 1)

    def early_tiles(self) -> int:
        inspection = self.admitted and self.admitted.inspection
        is_paced = not self.is_over and self._last_arrival - self._first_arrival > _BURST_S
        return inspection.tiles_arrived() if is_paced and isinstance(inspection, PartInspection) else 0

    def elapsed_ms(self) -> float:
        return 1000 * (time.perf_counter() - self._last_arrival)

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        with suppress(TimeoutError):
            try:
                async with asyncio.timeout((self.deadline_ms - self.elapsed_ms()) / 1000) as self._timer:
                    yield
            finally:
                self._timer = None
            # The timer cannot fire while the loop is busy.
            if self.elapsed_ms() <= self.deadline_ms:
                return
        late = f"no verdict within {self.deadline_ms} ms of the last line"
        raise self._given_up or PartError(Cause.DEADLINE, late)

    def stamp(self, message: pb.Result) -> None:
        message.deadline_ms = self.deadline_ms
        message.timings_ms["receive"] = 1000 * (self._last_arrival - self._first_arrival)
        if self.queued_ms is not None:
            message.timings_ms["queue"] = self.queued_ms
        message.timings_ms[TOTAL] = self.elapsed_ms()

    async def _next_arrival(self) -> _Arrival:
        try:
            async with asyncio.timeout((self._strip_timeout_ms - self.elapsed_ms()) / 1000):
                arrival = await self._arrivals.get()
        except TimeoutError:
            self.is_over = True
            message = f"the strips stopped: none came for {self._strip_timeout_ms} ms"
            raise PartError(Cause.INCOMPLETE_SCAN, message) from None
        if isinstance(arrival, PartError):
            # A new one, or its traceback and this frame would keep each other alive.
            raise PartError(arrival.cause, str(arrival))
        self._last_arrival = arrival.time
        return arrival


class Web(Job):
    """It reads its own stream, when the pipeline asks. It may stand still for any time, and has no deadline."""

    def __init__(
        self, first: pb.Strip, peer: str, settings: Settings, requests: AsyncIterator[pb.InspectWebRequest]
    ) -> None:
        super().__init__(first, peer, settings.deadline_ms)
        self._first: pb.Strip | None = first
        self._requests = requests
        self._waiting: asyncio.Timeout | None = None
        self._interruption: PartError | None = None
        self._moved_at, self._moved_to = time.perf_counter(), 0

    async def begin(self, inspector: Inspector) -> WebInspection:
        sender = None if self.is_replay else Sender(self.recent_rows or RecentRows(), self.id, retry_key=self.id)
        return await asyncio.to_thread(WebInspection, inspector, self.id, sender)

    async def next_strip(self) -> Strip | None:
        message, self._first = self._first or await self._read(), None
        if message is None:
            return None
        if message.first_line >= self._moved_to + _MOVING_ROWS:
            self._moved_at, self._moved_to = time.perf_counter(), message.first_line
        return wire.decode_strip(message)

    def interrupt(self, error: PartError) -> None:
        self._interruption = error
        if self._waiting:
            self._waiting.reschedule(0)

    def slowness_s(self) -> float:
        """How long its latest rows are taking."""
        return time.perf_counter() - self._moved_at if self._waiting else 0

    async def _read(self) -> pb.Strip | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as self._waiting:
                request = await anext(self._requests, None)
        self._waiting = None
        if self._interruption:
            raise PartError(self._interruption.cause, str(self._interruption))
        return request.strip if request else None
