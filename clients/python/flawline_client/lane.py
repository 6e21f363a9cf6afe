"""One open stream to a server."""

import queue
import threading

import grpc

from flawline import wire
from flawline.errors import Cause, PartError
from flawline.result import Result
from flawline.v1 import inspection_pb2 as pb


class Lane:
    """A stream that carries one part at a time. Sending never blocks, and waiting has a limit."""

    def __init__(self, address: str, method: "grpc.StreamStreamMultiCallable[bytes, pb.InspectStreamResponse]") -> None:
        self._address = address
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[pb.Result | str] = queue.SimpleQueue()
        self._call = method(iter(self._outbox.get, None))
        # A call's own deadline would count from its first line.
        threading.Thread(target=self._receive, daemon=True).start()

    def is_clear(self) -> bool:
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


def explain(address: str, error: grpc.RpcError) -> str:
    if error.code() is grpc.StatusCode.UNAVAILABLE:
        advice = "check that `flawline serve` runs there, and that both ends or neither use TLS"
        return f"cannot reach {address}: {advice} ({error.details()})"
    return f"the call to {address} failed with {error.code().name}: {error.details()}"
