"""The gRPC handlers."""

import asyncio
from collections.abc import AsyncIterator, Mapping

from flawline import wire
from flawline.v1 import inspection_pb2 as pb
from flawline.v1.inspection_pb2_grpc import InspectionServiceServicer
from flawline_engine.inspector import Inspector
from flawline_server.dispatcher import Dispatcher
from flawline_server.parts import Part, PartReader

_PARTS_AHEAD = 2
"""A stream with this many unanswered parts is not read further, so a fast sender waits and loses nothing."""


class InspectionService(InspectionServiceServicer):
    def __init__(self, inspectors: Mapping[str, Inspector], dispatcher: Dispatcher) -> None:
        self._inspectors, self._dispatcher = inspectors, dispatcher

    async def InspectStream(
        self, request_iterator: AsyncIterator[pb.InspectStreamRequest], context: object
    ) -> AsyncIterator[pb.InspectStreamResponse]:
        answers: asyncio.Queue[asyncio.Future[pb.Result] | None] = asyncio.Queue()
        room = asyncio.Semaphore(_PARTS_AHEAD)

        async def read() -> None:
            reader = PartReader(self._inspectors)
            try:
                async for request in request_iterator:
                    for part in reader.feed(request.strip):
                        answers.put_nowait(self._dispatcher.submit(part))
                        await room.acquire()
            finally:
                for part in reader.cut_short("the stream ended"):
                    answers.put_nowait(self._dispatcher.submit(part))
                answers.put_nowait(None)

        reading = asyncio.create_task(read())
        try:
            while answer := await answers.get():
                yield pb.InspectStreamResponse(result=await answer)
                room.release()
            await reading
        finally:
            reading.cancel()

    async def Inspect(self, request: pb.InspectRequest, context: object) -> pb.InspectResponse:
        part = Part(request.scan, self._inspectors)
        part.add(request.scan)
        return pb.InspectResponse(result=await self._dispatcher.submit(part))

    async def ListModels(self, request: pb.ListModelsRequest, context: object) -> pb.ListModelsResponse:
        return pb.ListModelsResponse(models=[wire.encode_model(i.info) for i in self._inspectors.values()])
