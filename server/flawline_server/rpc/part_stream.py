"""Telling the parts in a stream of strips from one another, and answering them in order."""

import asyncio
import time
from collections.abc import AsyncIterator

from flawline import wire
from flawline.errors import Cause, PartError
from flawline.v1 import inspection_pb2 as pb
from flawline_server.pipeline import Part, Station

_PARTS_AHEAD = 2
"""A stream with this many unanswered parts is not read further, so a fast sender waits and loses nothing."""
_MOST_ABANDONED = 1024


class PartStream:
    def __init__(self, station: Station, peer: str, requests: AsyncIterator[pb.InspectStreamRequest]) -> None:
        self._station, self._peer = station, peer
        self._answers: asyncio.Queue[asyncio.Future[pb.Result] | None] = asyncio.Queue()
        self._unanswered, self._answered = 0, asyncio.Event()
        self._open: Part | None = None
        self._abandoned: dict[str, None] = {}
        """The ids of parts that were answered before their last strip, so that the rest earn no second answer."""
        self._timer: asyncio.TimerHandle | None = None
        self.draining = False
        self._reading = asyncio.create_task(self._read(requests))
        self._reading.add_done_callback(self._ended)

    async def results(self) -> AsyncIterator[pb.Result]:
        while answer := await self._answers.get():
            yield await answer
            self._unanswered -= 1
            self._answered.set()
        if not self._reading.cancelled():
            await self._reading

    def drain(self) -> None:
        """Stop between two parts. A stream that has had none is about to begin one."""
        self.draining = True
        if not self._open and (self._unanswered or self._answered.is_set()):
            self._reading.cancel()

    def close(self) -> None:
        self._reading.cancel()

    async def _read(self, requests: AsyncIterator[pb.InspectStreamRequest]) -> None:
        async for request in requests:
            self._feed(request.strip)
            if self.draining and not self._open:
                return
            while self._unanswered >= _PARTS_AHEAD:
                self._answered.clear()
                await self._answered.wait()

    def _feed(self, strip: pb.Strip) -> None:
        if (key := _key(strip.part_id)) in self._abandoned:
            if strip.last or not strip.first_line:
                del self._abandoned[key]
            if strip.first_line:
                return
        if self._open and self._open.id != strip.part_id:
            self._cut_short("the next part began before a strip with `last` came")
        part = self._open = self._open or Part(self._station, strip, self._peer)
        part.add(strip, last=strip.last)
        if strip.last or part.is_refused:
            self._answer(part, whole=strip.last)
        elif not self._timer:
            self._check_stalled()

    def _check_stalled(self) -> None:
        assert self._open
        timeout_ms = self._station.settings.strip_timeout_ms
        left_s = self._open.last_arrival + timeout_ms / 1000 - time.perf_counter()
        if left_s > 0:
            self._timer = asyncio.get_running_loop().call_later(left_s, self._check_stalled)
        else:
            self._cut_short(f"the strips stopped: none came for {timeout_ms} ms")

    def _cut_short(self, reason: str) -> None:
        if part := self._open:
            part.fail(PartError(Cause.INCOMPLETE_SCAN, reason))
            self._answer(part, whole=False)

    def _answer(self, part: Part, *, whole: bool) -> None:
        if self._timer:
            self._timer.cancel()
        self._open = self._timer = None
        if not whole:
            self._abandoned[_key(part.id)] = None
            if len(self._abandoned) > _MOST_ABANDONED:
                del self._abandoned[next(iter(self._abandoned))]
        self._unanswered += 1
        self._answers.put_nowait(part.answer())

    def _ended(self, _: object) -> None:
        self._cut_short("the stream ended before a strip with `last` came")
        self._answers.put_nowait(None)


def _key(part_id: str) -> str:
    """An id that is too long is an error, and is not worth its memory."""
    return part_id[: wire.MAX_ID_LENGTH + 1]
