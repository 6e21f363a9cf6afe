"""The gRPC handlers. Each call that brings scans becomes jobs for the pipeline."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc

from flawline import wire
from flawline.errors import Cause, FlawlineError, PartError
from flawline.v1 import inspection_pb2 as pb
from flawline.v1.inspection_pb2_grpc import InspectionServiceServicer
from flawline_server.jobs import Part, Web
from flawline_server.pipeline import Pipeline
from flawline_server.rpc.part_stream import PartStream

MAX_STREAMS, MAX_STREAMS_A_CONNECTION = 1024, 128
_STATUS = {
    Cause.UNKNOWN_MODEL: grpc.StatusCode.NOT_FOUND,
    Cause.MALFORMED_SCAN: grpc.StatusCode.INVALID_ARGUMENT,
    Cause.OVERLOADED: grpc.StatusCode.RESOURCE_EXHAUSTED,
}
Context = grpc.aio.ServicerContext[Any, Any]


async def inspect_whole(pipeline: Pipeline, scan: pb.Strip, peer: str) -> pb.Result:
    part = Part(scan, peer, pipeline.settings)
    part.put(scan, last=True)
    return await pipeline.start(part)


class InspectionService(InspectionServiceServicer):
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._streams: set[PartStream] = set()
        self._peers: list[str] = []

    def drain(self) -> None:
        for stream in self._streams:
            stream.drain()

    async def InspectStream(
        self, request_iterator: AsyncIterator[pb.InspectStreamRequest], context: Context
    ) -> AsyncIterator[pb.InspectStreamResponse]:
        async with self._counted(context) as peer:
            self._streams.add(stream := PartStream(self._pipeline, peer, request_iterator))
            try:
                async for result in stream.results():
                    yield pb.InspectStreamResponse(result=result)
            finally:
                stream.close()
                self._streams.remove(stream)
        if stream.draining:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the server is stopping: later parts were not read")

    async def Inspect(self, request: pb.InspectRequest, context: Context) -> pb.InspectResponse:
        return pb.InspectResponse(result=await inspect_whole(self._pipeline, request.scan, context.peer()))

    async def InspectWeb(
        self, request_iterator: AsyncIterator[pb.InspectWebRequest], context: Context
    ) -> AsyncIterator[pb.InspectWebResponse]:
        async with self._counted(context) as peer:
            if not (request := await anext(requests := aiter(request_iterator), None)):
                return
            web, first_row = Web(request.strip, peer, self._pipeline.settings, requests), 0
            try:
                while not web.is_over:
                    answer = await self._pipeline.inspect(web)
                    yield pb.InspectWebResponse(first_line=first_row, lines=answer.rows, result=answer.result)
                    first_row += answer.rows
            finally:
                web.release()

    async def Classify(self, request: pb.ClassifyRequest, context: Context) -> pb.ClassifyResponse:
        try:
            classifier = self._pipeline.models.find_classifier(request.model)
            found = await self._pipeline.classifier_queue.classify(classifier, request, context.peer())
        except PartError as error:
            await context.abort(_STATUS.get(error.cause, grpc.StatusCode.INTERNAL), str(error))
        return wire.encode_classifications(classifier.info, found)

    async def ListModels(self, request: pb.ListModelsRequest, context: Context) -> pb.ListModelsResponse:
        models = self._pipeline.models
        return pb.ListModelsResponse(
            models=[wire.encode_model(inspector.info) for inspector in models.serving.values()],
            classifiers=[wire.encode_classifier(classifier.info) for classifier in models.classifiers.values()],
        )

    async def Report(self, request: pb.ReportRequest, context: Context) -> pb.ReportResponse:
        try:
            stored = await self._pipeline.recorder.report(request.outcomes, self._pipeline.models.serving)
        except FlawlineError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        return pb.ReportResponse(stored=stored)

    @asynccontextmanager
    async def _counted(self, context: Context) -> AsyncIterator[str]:
        """gRPC's own limit would count health checks too."""
        peer = context.peer()
        if len(self._peers) >= MAX_STREAMS or self._peers.count(peer) >= MAX_STREAMS_A_CONNECTION:
            limits = f"{MAX_STREAMS} open streams, and {MAX_STREAMS_A_CONNECTION} on one connection"
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"the server takes {limits}")
        self._peers.append(peer)
        try:
            yield peer
        finally:
            self._peers.remove(peer)
