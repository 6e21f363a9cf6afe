"""Telling the parts in a stream of strips from one another, and answering them in order."""

import asyncio
from collections.abc import AsyncIterator

from flawline import wire
from flawline.errors import Cause, PartError
from flawline.v1 import inspection_pb2 as pb
from flawline_server.jobs import Part
from flawline_server.pipeline import Pipeline

_PARTS_AHEAD = 2
"""A stream with this many whole, unanswered parts is not read further, so a fast sender waits and loses nothing."""
_MOST_ABANDONED = 1024


class PartStream:
    def __init__(self, pipeline: Pipeline, peer: str, requests: AsyncIterator[pb.InspectStreamRequest]) -> None:
        self._pipeline, self._peer = pipeline, peer
        self._answers: asyncio.Queue[asyncio.Future[pb.Result] | None] = asyncio.Queue()
        self._unanswered, self._answered = 0, asyncio.Event()
        self._open: Part | None = None
        """The part whose last strip has not come."""
        self._abandoned: dict[str, None] = {}
        """The ids of parts that ended before their last strip, so that the rest earn no second answer."""
        self.draining = False
        self._reading = asyncio.create_task(self._read(requests))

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
        if not self._is_in_a_part() and (self._unanswered or self._answered.is_set()):
            self._reading.cancel()

    def close(self) -> None:
        self._reading.cancel()

    async def _read(self, requests: AsyncIterator[pb.InspectStreamRequest]) -> None:
        try:
            async for request in requests:
                self._route(request.strip)
                if self.draining and not self._is_in_a_part():
                    return
                while self._unanswered - self._is_in_a_part() >= _PARTS_AHEAD:
                    self._answered.clear()
                    await self._answered.wait()
        finally:
            self._cut_short("the stream ended before a strip with `last` came")
            self._answers.put_nowait(None)

    def _route(self, strip: pb.Strip) -> None:
        if not self._is_in_a_part():
            self._abandon()
        if (key := _key(strip.part_id)) in self._abandoned:
            # Its id is free again after its last strip, and for a new scan.
            if strip.last or not strip.first_line:
                del self._abandoned[key]
            if strip.first_line:
                return
        if self._open and self._open.id != strip.part_id:
            self._cut_short("the next part began before a strip with `last` came")
        if not (part := self._open):
            part = Part(strip, self._peer, self._pipeline.settings)
            self._answers.put_nowait(self._pipeline.start(part))
            self._unanswered += 1
        part.put(strip, last=strip.last)
        self._open = None if strip.last else part

    def _is_in_a_part(self) -> bool:
        """The pipeline itself ends a part that it refuses, or whose strips stop."""
        return bool(self._open and not self._open.is_over)

    def _cut_short(self, reason: str) -> None:
        if self._open:
            self._open.interrupt(PartError(Cause.INCOMPLETE_SCAN, reason))
            self._abandon()

    def _abandon(self) -> None:
        if self._open:
            self._abandoned[_key(self._open.id)] = None
            self._open = None
            if len(self._abandoned) > _MOST_ABANDONED:
                del self._abandoned[next(iter(self._abandoned))]


def _key(part_id: str) -> str:
    """An id that is too long is an error, and is not worth its memory."""
    return part_id[: wire.MAX_ID_LENGTH + 1]
