"""Sending one part to one server."""

import queue
import threading
from collections.abc import Iterable

import grpc

from flawline import wire
from flawline.errors import Cause, PartError
from flawline.result import Result
from flawline.v1 import inspection_pb2 as pb
from flawline_client.connection import Connection


class Attempt:
    """Sending never blocks, and waiting has a limit."""

    def __init__(self, connection: Connection, part_id: str, messages: Iterable[bytes]) -> None:
        self.connection, self._part_id = connection, part_id
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[pb.Result | str] = queue.SimpleQueue()
        for message in messages:
            self.send(message)
        self._call = connection.inspect(iter(self._outbox.get, None))
        # A call's own deadline would count from the first line.
        threading.Thread(target=self._receive, daemon=True).start()

    def send(self, message: bytes) -> None:
        self._outbox.put(message)

    def wait(self, timeout_s: float) -> Result:
        address = self.connection.address
        try:
            answer = self._inbox.get(timeout=max(timeout_s, 0))
        except queue.Empty:
            answer = f"{address} gave no answer in time"
        finally:
            self.close()
        if isinstance(answer, pb.Result):
            if answer.part_id == self._part_id:
                return wire.decode_result(answer)
            answer = f"{address} answered for the part {answer.part_id!r}"
        return Result.failed(self._part_id, PartError(Cause.CONNECTION, answer))

    def close(self) -> None:
        self._outbox.put(None)
        self._call.cancel()

    def _receive(self) -> None:
        try:
            self._inbox.put(next(self._call).result)
        except StopIteration:
            self._inbox.put(f"{self.connection.address} ended the call with no answer")
        except grpc.RpcError as error:
            self._inbox.put(self.connection.explain(error))
