"""One endless web on its way through the server."""

import asyncio
import functools
from collections.abc import AsyncIterator
from contextlib import ExitStack

from flawline import wire
from flawline.errors import Cause, PartError
from flawline.result import Result
from flawline.scan import Strip
from flawline.v1 import inspection_pb2 as pb
from flawline_engine.segmenter import LONG_LINES
from flawline_engine.web import Web, WebSection
from flawline_server.naming import awaits_names
from flawline_server.parts import Station, own_fault


async def inspect_web(
    station: Station, peer: str, requests: AsyncIterator[pb.InspectWebRequest]
) -> AsyncIterator[pb.InspectWebResponse]:
    """A web may stand still for any time, and keeps the model that it began with."""
    if not (request := await anext(requests, None)):
        return
    web_id, line = request.strip.part_id[: wire.MAX_ID_LENGTH], request.strip.line

    async def report(section: WebSection) -> pb.InspectWebResponse:
        result = section.result
        if inspector and awaits_names(result):
            deadline_ms = station.settings.deadline_ms
            result = await station.naming.second_stage(
                inspector.classifier, result, lambda: section.windows, deadline_ms
            )
        station.record(result, line, None)
        message = wire.encode_result(result)
        return pb.InspectWebResponse(first_line=section.first_line, lines=section.lines, result=message)

    inspector, reported = None, 0
    with ExitStack() as stack:
        try:
            inspector = station.models.find(request.strip.model)
            stack.callback(station.admit(request.strip, inspector, peer))
            # On a GPU, a model's first web builds the engines for tiles.
            web = await asyncio.to_thread(Web, inspector, web_id)
            while request:
                for strip in _pieces(wire.decode_strip(request.strip)):
                    for section in await station.workers.submit(peer, 0, functools.partial(web.add, strip)):
                        reported += section.lines
                        yield await report(section)
                request = await anext(requests, None)
            yield await report(await station.workers.submit(peer, 0, web.end))
        except Exception as error:
            fault = error if isinstance(error, PartError) else own_fault(error)
            if inspector and fault.cause is Cause.ENGINE_FAILURE:
                station.supervisor.suspect(inspector)
            failed = Result.failed(web_id, fault, inspector.info if inspector else None)
            yield await report(WebSection(reported, 0, failed))


def _pieces(strip: Strip) -> list[Strip]:
    """No job may hold a worker for long."""
    tops = range(0, max(len(strip.pixels), 1), LONG_LINES)
    return [Strip(strip.first_line + top, strip.pixel_format, strip.pixels[top : top + LONG_LINES]) for top in tops]
