"""The Open Inference Protocol (KServe v2), on the same port and the same path as every other part."""

import math
from importlib import metadata
from typing import Any

import grpc
import numpy as np

from flawline import wire
from flawline.errors import PartError
from flawline.oip.v2 import messages_pb2 as oip
from flawline.result import ModelInfo, Result
from flawline.v1 import inspection_pb2 as pb
from flawline_engine.graph.tensors import MASK, PIXELS, SCORE
from flawline_server.pipeline import Pipeline
from flawline_server.rpc.service import inspect_whole

SERVICE = "inference.GRPCInferenceService"
VERDICT, VERSION = "verdict", "1"
_OUTPUTS = {VERDICT: ("BYTES", [1]), SCORE: ("FP32", [1]), MASK: ("UINT8", [-1, -1])}
Context = grpc.aio.ServicerContext[Any, Any]


class OpenInferenceService:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.ready = True

    def add_to(self, server: grpc.aio.Server) -> None:
        methods: dict[str, tuple[Any, Any]] = {
            "ServerLive": (self._live, oip.ServerRequest),
            "ServerReady": (self._ready, oip.ServerRequest),
            "ServerMetadata": (self._server_metadata, oip.ServerRequest),
            "ModelReady": (self._model_ready, oip.ModelRequest),
            "ModelMetadata": (self._model_metadata, oip.ModelRequest),
            "ModelInfer": (self._infer, oip.InferRequest),
        }
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            name: grpc.unary_unary_rpc_method_handler(
                method, request.FromString, lambda reply: reply.SerializeToString()
            )
            for name, (method, request) in methods.items()
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])

    async def _live(self, request: oip.ServerRequest, context: Context) -> oip.Affirmation:
        return oip.Affirmation(yes=not self._pipeline.supervisor.fault)

    async def _ready(self, request: oip.ServerRequest, context: Context) -> oip.Affirmation:
        return oip.Affirmation(yes=self.ready)

    async def _server_metadata(self, request: oip.ServerRequest, context: Context) -> oip.ServerMetadata:
        return oip.ServerMetadata(name="flawline", version=metadata.version("flawline"))

    async def _model_ready(self, request: oip.ModelRequest, context: Context) -> oip.Affirmation:
        known = request.name in self._pipeline.models.serving and request.version in ("", VERSION)
        return oip.Affirmation(yes=self.ready and known)

    async def _model_metadata(self, request: oip.ModelRequest, context: Context) -> oip.ModelMetadata:
        info = await self._find(request.name, request.version, context)
        return oip.ModelMetadata(
            name=info.name,
            versions=[VERSION],
            platform="flawline",
            inputs=[oip.Tensor(name=PIXELS, datatype="UINT8", shape=[-1, -1, -1])],
            outputs=[oip.Tensor(name=name, datatype=kind, shape=shape) for name, (kind, shape) in _OUTPUTS.items()],
        )

    async def _infer(self, request: oip.InferRequest, context: Context) -> oip.InferResponse:
        await self._find(request.model_name, request.model_version, context)
        wanted = list(dict.fromkeys(output.name for output in request.outputs)) or list(_OUTPUTS)
        try:
            if not _OUTPUTS.keys() >= set(wanted):
                raise ValueError(f"the outputs are {', '.join(_OUTPUTS)}")
            scan = _as_strip(request)
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        result = await inspect_whole(self._pipeline, scan, context.peer())
        return _as_response(wire.decode_result(result), wanted)

    async def _find(self, name: str, version: str, context: Context) -> ModelInfo:
        if version not in ("", VERSION):
            await context.abort(grpc.StatusCode.NOT_FOUND, f"every model has the one version {VERSION}")
        try:
            return self._pipeline.models.find(name).info
        except PartError as error:
            await context.abort(grpc.StatusCode.NOT_FOUND, str(error))


def _as_strip(request: oip.InferRequest) -> pb.Strip:
    expected = f"expected one UINT8 input `{PIXELS}` of shape [lines, width] or [lines, width, 1 or 3]"
    if [(tensor.name, tensor.datatype) for tensor in request.inputs] != [(PIXELS, "UINT8")]:
        raise ValueError(expected)
    tensor, parameters = request.inputs[0], request.parameters
    # A batch of one is one scan.
    shape = tensor.shape[1:] if len(tensor.shape) > 2 and tensor.shape[0] == 1 else tensor.shape[:]
    if len(shape) < 2 or shape[2:] not in ([], [1], [3]) or min(shape) < 1:
        raise ValueError(f"{expected}, got {shape[:8]}")
    data = request.raw_input_contents[0] if request.raw_input_contents else bytes(tensor.contents.uint_contents)
    if len(data) != math.prod(shape):
        raise ValueError(f"the shape {shape} takes {math.prod(shape)} bytes, but {len(data)} came")
    return pb.Strip(
        part_id=request.id,
        model=request.model_name,
        line=parameters["line"].string_param,
        deadline_ms=parameters["deadline_ms"].int64_param,
        replay=parameters["replay"].bool_param,
        width=shape[1],
        pixel_format=pb.PIXEL_FORMAT_RGB8 if shape[2:] == [3] else pb.PIXEL_FORMAT_MONO8,
        pixels=data,
    )


def _as_response(result: Result, wanted: list[str]) -> oip.InferResponse:
    response = oip.InferResponse(model_name=result.model, model_version=VERSION, id=result.part_id)
    for name in ("model_sha256", "cause", "error"):
        if text := getattr(result, name):
            response.parameters[name].string_param = text
    for name in wanted:
        datatype, shape = _OUTPUTS[name]
        if name == VERDICT:
            data = len(result.verdict).to_bytes(4, "little") + result.verdict.encode()
        elif name == SCORE:
            data = np.array(result.score, "<f4").tobytes()
        else:
            # A byte for each pixel would be over gRPC's default limit.
            packed = np.zeros((0, 0), np.uint8) if result.mask is None else np.packbits(result.mask, axis=1)
            data, shape = packed.tobytes(), list(packed.shape)
        response.outputs.add(name=name, datatype=datatype, shape=shape)
        response.raw_output_contents.append(data)
    return response
