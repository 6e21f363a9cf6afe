"""One endless web on its way through the server."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress

from flawline import wire
from flawline.errors import Cause, PartError
from flawline.result import Result
from flawline.scan import Strip
from flawline.v1 import inspection_pb2 as pb
from flawline_engine.inspection.segmenter import LONG_LINES
from flawline_engine.inspection.web import Web, WebSection
from flawline_server.admission import Tenant
from flawline_server.classifying import awaits_names
from flawline_server.pipeline import Station, as_part_error

_MOVING_LINES = 256
"""Fewer lines than this are a drip, and do not count as moving."""


async def inspect_web(
    station: Station, peer: str, requests: AsyncIterator[pb.InspectWebRequest]
) -> AsyncIterator[pb.InspectWebResponse]:
    """A web may stand still for any time, and keeps the model that it began with."""
    if not (request := await anext(requests, None)):
        return
    first, waiting = request.strip, _Waiting(requests)
    web_id, line = first.part_id[: wire.MAX_ID_LENGTH], first.line
    inspector, reported = None, 0

    async def report(section: WebSection) -> pb.InspectWebResponse:
        nonlocal reported
        result = section.result
        if inspector and not result.error:
            if awaits_names(result):
                deadline_ms = station.settings.deadline_ms
                result = await station.naming.second_stage(
                    inspector.classifier, result, lambda: section.windows, deadline_ms
                )
            await station.supervisor.confirm()
        message = wire.encode_result(result)
        station.record(result, line, None)
        reported += section.lines
        return pb.InspectWebResponse(first_line=section.first_line, lines=section.lines, result=message)

    with ExitStack() as stack:
        try:
            inspector = station.models.find(first.model)
            stack.callback(
                station.admit(station.webs, first, inspector, peer, Tenant(waiting.slowness_s, waiting.evict))
            )
            # On a GPU, a model's first web builds the engines for tiles.
            web = await asyncio.to_thread(Web, inspector, web_id, station.recent.rows_for(first), replay=first.replay)
            while request:
                for strip in _pieces(wire.decode_strip(request.strip)):
                    for section in await station.workers.submit(peer, 0, functools.partial(web.add, strip)):
                        yield await report(section)
                request = await waiting.next_request()
            yield await report(await station.workers.submit(peer, 0, web.end))
        except Exception as error:
            fault = as_part_error(error)
            if inspector and fault.cause is Cause.ENGINE_FAILURE:
                station.supervisor.suspect(inspector)
            failed = Result.failed(web_id, fault, inspector.info if inspector else None)
            yield await report(WebSection(reported, 0, failed))


class _Waiting:
    """A web's waits for its client, during which it can lose its place."""

    def __init__(self, requests: AsyncIterator[pb.InspectWebRequest]) -> None:
        self._requests = requests
        self._wait: asyncio.Timeout | None = None
        self._eviction: PartError | None = None
        self._moved_at, self._moved_to = time.perf_counter(), 0

    async def next_request(self) -> pb.InspectWebRequest | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as self._wait:
                request = await anext(self._requests, None)
        self._wait = None
        if self._eviction:
            raise self._eviction
        if request and request.strip.first_line >= self._moved_to + _MOVING_LINES:
            self._moved_at, self._moved_to = time.perf_counter(), request.strip.first_line
        return request

    def slowness_s(self) -> float:
        """How long its latest lines are taking. Zero while it is the server that takes the time."""
        return time.perf_counter() - self._moved_at if self._wait else 0

    def evict(self, error: PartError) -> None:
        assert self._wait
        self._eviction = error
        self._wait.reschedule(0)


def _pieces(strip: Strip) -> list[Strip]:
    """No job may hold a worker for long."""
    tops = range(0, max(len(strip.pixels), 1), LONG_LINES)
    return [Strip(strip.first_line + top, strip.pixel_format, strip.pixels[top : top + LONG_LINES]) for top in tops]
