"""Sending scans to a server."""

import queue
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Self

import grpc

from flawline import wire
from flawline.errors import Cause, FlawlineError, PartError
from flawline.result import ModelInfo, Result
from flawline.scan import DEFAULT_ADDRESS, PixelFormat, Pixels, Strip, check_pixels
from flawline.v1 import inspection_pb2 as pb
from flawline.v1.inspection_pb2_grpc import InspectionServiceStub

_STRIP_BYTES = 2**20
"""Larger blocks are split, so that copying, sending and receiving overlap."""
_OPTIONS = (
    # gRPC would otherwise send the plant's scans through whatever proxy the environment names.
    ("grpc.enable_http_proxy", 0),
    # By default, the wait between attempts to reconnect grows to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # Retries keep a copy of every message, and could have a part inspected twice.
    ("grpc.enable_retries", 0),
)


class Client:
    """Any number of threads may share one client.

    Inspecting always returns a Result: a bad array, a lost server or a missing answer is an ERROR.
    `model` may be left out if the server has only one. `timeout_s` counts from a part's last line.
    """

    def __init__(self, address: str = DEFAULT_ADDRESS, *, model: str = "", timeout_s: float = 10.0) -> None:
        self._address, self._model, self._timeout_s = address, model, timeout_s
        self._channel = grpc.insecure_channel(address, _OPTIONS)
        # Each part has a stream of its own, with exactly one answer. As a future, it can be waited for.
        self._inspect = self._channel.stream_unary(
            f"/{wire.SERVICE}/InspectStream",
            pb.InspectStreamRequest.SerializeToString,
            pb.InspectStreamResponse.FromString,
        )

    def inspect(self, pixels: Pixels, part_id: str | None = None, *, bgr: bool = False) -> Result:
        """`pixels` is uint8, (lines, width) or (lines, width, 3). Set `bgr` for OpenCV's channel order."""
        part_id = uuid.uuid4().hex if part_id is None else part_id
        try:
            requests = self._requests([check_pixels(pixels)], part_id, bgr)
        except PartError as error:
            return Result.failed(part_id, error)
        return self._await(self._inspect.future(requests), part_id)

    def inspect_strips(self, strips: Iterable[Pixels], part_id: str | None = None, *, bgr: bool = False) -> Result:
        """Send each block of lines as it comes.

        `strips` is read in the calling thread, and a block's memory may be reused once the next is asked for.
        If `strips` raises, the part is abandoned and the exception passes through.
        """
        part_id = uuid.uuid4().hex if part_id is None else part_id
        outbox: queue.SimpleQueue[pb.InspectStreamRequest | None] = queue.SimpleQueue()
        call = self._inspect.future(iter(outbox.get, None))
        try:
            for request in self._requests(map(check_pixels, strips), part_id, bgr):
                outbox.put(request)
        except BaseException as error:
            call.cancel()
            if isinstance(error, PartError):
                return Result.failed(part_id, error)
            raise
        finally:
            outbox.put(None)
        return self._await(call, part_id)

    def models(self) -> list[ModelInfo]:
        try:
            response = InspectionServiceStub(self._channel).ListModels(pb.ListModelsRequest(), timeout=self._timeout_s)
        except grpc.RpcError as error:
            raise FlawlineError(self._explain(error)) from error
        return [wire.decode_model(model) for model in response.models]

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _requests(self, blocks: Iterable[Pixels], part_id: str, bgr: bool) -> Iterator[pb.InspectStreamRequest]:
        def request() -> pb.InspectStreamRequest:
            return pb.InspectStreamRequest(strip=pb.Strip(part_id=part_id, model=self._model, first_line=sent))

        sent = 0
        for block in blocks:
            colour = PixelFormat.BGR8 if bgr else PixelFormat.RGB8
            pixel_format = PixelFormat.MONO8 if block.ndim == 2 else colour
            height = max(1, _STRIP_BYTES // max(1, block[:1].size))
            for top in range(0, len(block), height):
                message, pixels = request(), block[top : top + height]
                wire.encode_strip(Strip(sent, pixel_format, pixels), message.strip)
                sent += len(pixels)
                yield message
        message = request()
        message.strip.last = True
        yield message

    def _await(self, call: "grpc.Future[pb.InspectStreamResponse]", part_id: str) -> Result:
        try:
            result = wire.decode_result(call.result(self._timeout_s).result)
            if result.part_id == part_id[: wire.MAX_ID_LENGTH]:
                return replace(result, part_id=part_id)
            problem = f"{self._address} answered for the part {result.part_id!r}"
        except grpc.FutureTimeoutError:
            problem = f"{self._address} gave no answer within {self._timeout_s:g} s"
        except grpc.RpcError as error:
            problem = self._explain(error)
        finally:
            call.cancel()
        return Result.failed(part_id, PartError(Cause.CONNECTION, problem))

    def _explain(self, error: grpc.RpcError) -> str:
        if error.code() is grpc.StatusCode.UNAVAILABLE:
            return f"cannot reach {self._address}: check that `flawline serve` runs there ({error.details()})"
        return f"the call to {self._address} failed with {error.code().name}: {error.details()}"
