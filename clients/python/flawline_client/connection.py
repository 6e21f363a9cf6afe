"""The channel to one server."""

import weakref
from collections import deque
from contextlib import suppress

import grpc

from flawline import wire
from flawline.v1 import inspection_pb2 as pb
from flawline.v1.inspection_pb2_grpc import InspectionServiceStub
from flawline_client.lane import Lane, explain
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
        self._method: grpc.StreamStreamMultiCallable[bytes, pb.InspectStreamResponse] = self.channel.stream_stream(
            f"/{wire.SERVICE}/InspectStream", response_deserializer=pb.InspectStreamResponse.FromString
        )
        self.inspect_web: grpc.StreamStreamMultiCallable[bytes, pb.InspectWebResponse] = self.channel.stream_stream(
            f"/{wire.SERVICE}/InspectWeb", response_deserializer=pb.InspectWebResponse.FromString
        )
        self.classify: grpc.UnaryUnaryMultiCallable[bytes, pb.ClassifyResponse] = self.channel.unary_unary(
            f"/{wire.SERVICE}/Classify", response_deserializer=pb.ClassifyResponse.FromString
        )
        self._idle: deque[Lane] = deque()
        weakref.finalize(self, _close_all, self._idle)

    def borrow(self) -> Lane:
        """Opening a stream takes a millisecond, so one whose last part got a verdict is used again."""
        with suppress(IndexError):
            while not (lane := self._idle.pop()).is_clear():
                lane.close()
            return lane
        return Lane(self.address, self._method)

    def give_back(self, lane: Lane) -> None:
        self._idle.append(lane)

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


def _close_all(lanes: deque[Lane]) -> None:
    with suppress(IndexError):
        while True:
            lanes.pop().close()
