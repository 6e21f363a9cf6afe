"""The channel to one server, and the streams in which parts travel over it."""

import queue
import threading
import weakref
from collections import deque
from contextlib import suppress

import grpc

from flawline import wire
from flawline.errors import Cause, PartError
from flawline.result import Result
from flawline.v1 import inspection_pb2 as pb
from flawline.v1.inspection_pb2_grpc import InspectionServiceStub
from flawline_net.tls import Tls

_OPTIONS = (
    # gRPC would otherwise send the plant's scans through whatever proxy the environment names.
    ("grpc.enable_http_proxy", 0),
    # A connection of its own: the server shares its time by connection, and a new channel starts with no back-off.
    ("grpc.use_local_subchannel_pool", 1),
    # gRPC's name for how long an attempt to connect may take. The default is 20 s.
    ("grpc.min_reconnect_backoff_ms", 1000),
    ("grpc.enable_retries", 0),
    # Notices a pulled cable while no part is being sent.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
)


class OpenStream:
    """An open `InspectStream` call, which carries one part at a time. Sending never blocks."""

    def __init__(self, address: str, method: grpc.StreamStreamMultiCallable[bytes, pb.InspectStreamResponse]) -> None:
        self._address = address
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[pb.Result | str] = queue.SimpleQueue()
        self._call = method(iter(self._outbox.get, None))
        # A call's own deadline would count from its first line.
        threading.Thread(target=self._receive, daemon=True).start()

    def is_reusable(self) -> bool:
        """Whether it is open, with nothing unread."""
        return self._inbox.empty()

    def send(self, message: bytes) -> None:
        self._outbox.put(message)

    def wait(self, part_id: str, timeout_s: float) -> Result:
        try:
            answer = self._inbox.get(timeout=max(timeout_s, 0))
        except queue.Empty:
            answer = f"{self._address} gave no answer in time"
        if isinstance(answer, pb.Result):
            if answer.part_id == part_id:
                return wire.decode_result(answer)
            answer = f"{self._address} answered for the part {answer.part_id!r}"
        return Result.failed(part_id, PartError(Cause.CONNECTION, answer))

    def close(self) -> None:
        self._call.cancel()
        self._outbox.put(None)

    def _receive(self) -> None:
        try:
            for response in self._call:
                self._inbox.put(response.result)
            self._inbox.put(f"{self._address} ended the call with no answer")
        except grpc.RpcError as error:
            self._inbox.put(explain(self._address, error))


class Connection:
    """It connects at its first call."""

    def __init__(self, address: str, tls: Tls | None) -> None:
        self.address = address
        self.channel = (
            grpc.secure_channel(address, grpc.ssl_channel_credentials(*tls.read()), _OPTIONS)
            if tls
            else grpc.insecure_channel(address, _OPTIONS)
        )
        self.stub = InspectionServiceStub(self.channel)
        self._inspect: grpc.StreamStreamMultiCallable[bytes, pb.InspectStreamResponse] = self.channel.stream_stream(
            f"/{wire.SERVICE}/InspectStream", response_deserializer=pb.InspectStreamResponse.FromString
        )
        self.inspect_web: grpc.StreamStreamMultiCallable[bytes, pb.InspectWebResponse] = self.channel.stream_stream(
            f"/{wire.SERVICE}/InspectWeb", response_deserializer=pb.InspectWebResponse.FromString
        )
        self.classify: grpc.UnaryUnaryMultiCallable[bytes, pb.ClassifyResponse] = self.channel.unary_unary(
            f"/{wire.SERVICE}/Classify", response_deserializer=pb.ClassifyResponse.FromString
        )
        self._idle: deque[OpenStream] = deque()
        weakref.finalize(self, _close_all, self._idle)

    def borrow(self) -> OpenStream:
        """Opening a stream takes a millisecond, so one whose last part got a verdict is used again."""
        with suppress(IndexError):
            while not (stream := self._idle.pop()).is_reusable():
                stream.close()
            return stream
        return OpenStream(self.address, self._inspect)

    def give_back(self, stream: OpenStream) -> None:
        self._idle.append(stream)

    def health(self) -> str:
        """The name of the server's status, or why it gave none."""
        from grpc_health.v1 import health_pb2

        check = self.channel.unary_unary(
            "/grpc.health.v1.Health/Check", bytes, health_pb2.HealthCheckResponse.FromString
        )
        try:
            reply = check(b"", timeout=2)
        except grpc.RpcError as error:
            return explain(self.address, error)
        return str(health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status))

    def close(self) -> None:
        _close_all(self._idle)
        self.channel.close()


def explain(address: str, error: grpc.RpcError) -> str:
    if error.code() is grpc.StatusCode.UNAVAILABLE:
        advice = "check that `flawline serve` runs there, and that both ends or neither use TLS"
        return f"cannot reach {address}: {advice} ({error.details()})"
    return f"the call to {address} failed with {error.code().name}: {error.details()}"


def _close_all(streams: deque[OpenStream]) -> None:
    with suppress(IndexError):
        while True:
            streams.pop().close()
