"""Talking to a server without the Python client."""

import queue

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from flawline import wire
from flawline.v1 import inspection_pb2 as pb
from flawline.v1.inspection_pb2_grpc import InspectionServiceStub


def strips(scan, part_id, height=1024, replay=True, **header):
    return [
        pb.Strip(
            part_id=part_id,
            width=scan.shape[1],
            pixel_format=pb.PIXEL_FORMAT_MONO8,
            first_line=top,
            pixels=scan[top : top + height].tobytes(),
            last=top + height >= len(scan),
            replay=replay,
            **header,
        )
        for top in range(0, len(scan), height)
    ]


class Stream:
    """An open stream on a connection of its own."""

    def __init__(self, address, channel=None, web=False):
        self._channel = channel or grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])
        self._outbox, self._others = queue.SimpleQueue(), []
        stub, self._request = (
            InspectionServiceStub(self._channel),
            pb.InspectWebRequest if web else pb.InspectStreamRequest,
        )
        self.call = (stub.InspectWeb if web else stub.InspectStream)(iter(self._outbox.get, None), timeout=120)

    def another(self):
        self._others.append(Stream(None, self._channel))
        return self._others[-1]

    def send(self, messages):
        for strip in messages:
            self._outbox.put(self._request(strip=strip))
        return self

    def receive(self):
        return wire.decode_result(next(self.call).result)

    def health(self):
        return health_pb2_grpc.HealthStub(self._channel).Check(health_pb2.HealthCheckRequest(), timeout=30).status

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._channel.close()
        for stream in (self, *self._others):
            stream._outbox.put(None)
