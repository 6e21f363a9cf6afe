"""One endless web on its way through the server."""

import asyncio
import functools
from collections.abc import AsyncIterator
from contextlib import ExitStack

from flawline import wire
from flawline.errors import Cause, PartError
from flawline.result import Result, Section
from flawline.scan import Strip
from flawline.v1 import inspection_pb2 as pb
from flawline_engine.segmenter import LONG_LINES
from flawline_engine.web import Web
from flawline_server.parts import Station, own_fault


async def inspect_web(
    station: Station, peer: str, requests: AsyncIterator[pb.InspectWebRequest]
) -> AsyncIterator[pb.InspectWebResponse]:
    """A web may stand still for any time, and keeps the model that it began with."""
    if not (request := await anext(requests, None)):
        return
    web_id, line = request.strip.part_id[: wire.MAX_ID_LENGTH], request.strip.line

    def report(section: Section) -> pb.InspectWebResponse:
        station.record(section.result, line, None)
        result = wire.encode_result(section.result)
        return pb.InspectWebResponse(first_line=section.first_line, lines=section.lines, result=result)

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
                        yield report(section)
                request = await anext(requests, None)
            yield report(await station.workers.submit(peer, 0, web.end))
        except Exception as error:
            fault = error if isinstance(error, PartError) else own_fault(error)
            if inspector and fault.cause is Cause.ENGINE_FAILURE:
                station.supervisor.suspect(inspector)
            yield report(Section(reported, 0, Result.failed(web_id, fault, inspector.info if inspector else None)))


def _pieces(strip: Strip) -> list[Strip]:
    """No job may hold a worker for long."""
    tops = range(0, max(len(strip.pixels), 1), LONG_LINES)
    return [Strip(strip.first_line + top, strip.pixel_format, strip.pixels[top : top + LONG_LINES]) for top in tops]
