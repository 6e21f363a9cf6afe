"""Sending scans to a server, or to the first of several that answers."""

import functools
import logging
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import grpc
import numpy as np

from flawline import wire
from flawline.classification import Classification, ClassifierInfo, classify_valid
from flawline.errors import Cause, FlawlineError, PartError
from flawline.result import ModelInfo, Result, Section
from flawline.scan import DEFAULT_ADDRESS, RawPixels
from flawline.v1 import inspection_pb2 as pb
from flawline_client.connection import Connection, OpenStream, explain
from flawline_client.messages import StripEncoder, encode_patches
from flawline_net.tls import Tls

_REPORT_S = 2
_SERVER_FAULTS = Cause.CONNECTION, Cause.OVERLOADED, Cause.ENGINE_FAILURE
_log = logging.getLogger(__name__)


@dataclass(eq=False)
class Ticket:
    """Ties the scans that were sent for one trigger to the one record of it. The client fills it in."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    attempts: int = 0
    """The scans that were sent, one at a time."""
    servers: list[str] = field(default_factory=list)
    """Where they went, in order."""
    has_ended: bool = False
    """Its outcome has been reported, so a server that got a scan now would wait in vain."""


class Client:
    """Inspecting always returns a Result: a bad array, a lost server or a late answer is an ERROR.

    Any number of threads may share one client. `address` may list several servers, also with commas between.
    `model` may be left out if they have only one. `deadline_ms` replaces the server's. `timeout_s` is the longest
    wait after a part's last line, by default 5 s or a second over `deadline_ms`. `replay` says that scans are sent
    again on purpose. Without it, a part that has an earlier part's pixels is never OK.
    """

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        model: str = "",
        line: str = "",
        deadline_ms: int | None = None,
        timeout_s: float | None = None,
        tls: Tls | None = None,
        replay: bool = False,
    ) -> None:
        addresses = [part.strip() for part in (address.split(",") if isinstance(address, str) else address)]
        if not addresses or not all(addresses):
            raise FlawlineError(f"expected one or more addresses such as {DEFAULT_ADDRESS}, got {address!r}")
        self._header = pb.Strip(model=model, line=line, deadline_ms=deadline_ms or 0, replay=replay)
        self._timeout_s = 1 + max(4, (deadline_ms or 0) / 1000) if timeout_s is None else timeout_s
        self._tls = tls
        self._connections = [Connection(address, tls) for address in addresses]
        """The first is the one in use."""
        self._switching = threading.Lock()

    def inspect(
        self, pixels: RawPixels, part_id: str | None = None, *, bgr: bool = False, bits: int | None = None
    ) -> Result:
        """`pixels` is uint8 of shape (lines, width) or (lines, width, 3), or uint16 of (lines, width) with `bits`."""
        return self.inspect_strips([pixels], part_id, bgr=bgr, bits=bits)

    def inspect_strips(
        self,
        strips: Iterable[RawPixels],
        part_id: str | None = None,
        *,
        bgr: bool = False,
        bits: int | None = None,
        ticket: Ticket | None = None,
    ) -> Result:
        """Send each block of lines as it comes.

        `strips` is read to its end in the calling thread, and a block's memory may be reused once the next is
        asked for. If it raises, the part is abandoned and the exception passes through. A `ticket` is for the
        gateway, which then says with `report` what is to be recorded.
        """
        header = self._header_for(part_id, ticket)
        part_id = uuid.uuid4().hex if part_id is None else str(part_id)
        # Kept, so that another server can be sent the whole part.
        messages: list[bytes] = []
        connection, spare_servers = self._connections[0], len(self._connections) - 1
        stream, has_verdict = _borrow(connection, ticket), False
        try:
            encoder = StripEncoder(header, part_id, bgr=bgr, bits=bits)
            last_block_at = time.perf_counter()
            for block in strips:
                last_block_at = time.perf_counter()
                for message in encoder.encode(block):
                    messages.append(message)
                    stream.send(message)
            messages.append(encoder.end())
            stream.send(messages[-1])

            give_up_at = last_block_at + self._timeout_s
            while True:
                result = stream.wait(part_id, give_up_at - time.perf_counter())
                has_verdict = not result.error
                if result.cause not in _SERVER_FAULTS:
                    return _if_in_time(result, 1000 * (time.perf_counter() - last_block_at))
                self._give_up_on(connection, reconnect=result.cause is Cause.CONNECTION)
                if not spare_servers or time.perf_counter() > give_up_at or (ticket and ticket.has_ended):
                    return result
                stream.close()
                connection, spare_servers = self._connections[0], spare_servers - 1
                stream = _borrow(connection, ticket)
                for message in messages:
                    stream.send(message)
        except PartError as error:
            return Result.failed(part_id, error)
        finally:
            if has_verdict:
                connection.give_back(stream)
            else:
                stream.close()

    def inspect_web(
        self, strips: Iterable[RawPixels], web_id: str = "", *, bgr: bool = False, bits: int | None = None
    ) -> Iterator[Section]:
        """Yield the sections of an endless web as they are completed. `strips` is read in another thread.

        A section with no lines is an ERROR after which nothing more was inspected.
        """
        faults: queue.SimpleQueue[Exception] = queue.SimpleQueue()

        def requests() -> Iterator[bytes]:
            try:
                encoder = StripEncoder(self._header, web_id, bgr=bgr, bits=bits, is_web=True)
                for block in strips:
                    yield from encoder.encode(block)
            except Exception as error:
                faults.put(error)

        connection, reported_rows = self._connections[0], 0
        call = connection.inspect_web(requests())
        try:
            for response in call:
                reported_rows = response.first_line + response.lines
                yield Section(response.first_line, response.lines, wire.decode_result(response.result))
            if not faults.empty():
                raise faults.get()
        except grpc.RpcError as error:
            self._give_up_on(connection, reconnect=True)
            lost = PartError(Cause.CONNECTION, explain(connection.address, error))
            yield Section(reported_rows, 0, Result.failed(web_id, lost))
        except PartError as error:
            yield Section(reported_rows, 0, Result.failed(web_id, error))
        finally:
            call.cancel()

    def classify(
        self, patches: Iterable[RawPixels], *, bgr: bool = False, bits: int | None = None
    ) -> list[Classification]:
        """One answer for each patch, of any number and sizes. A bad patch or a lost server is its `error`."""
        if isinstance(patches, np.ndarray) and (patches.ndim < 3 or patches.shape[2:] in ((1,), (3,))):
            raise FlawlineError(f"expected several patches, got one of shape {patches.shape}: put it in a list")
        found = list[Classification]()
        for batch in encode_patches(patches, bgr=bgr, bits=bits):
            found += classify_valid(batch, self._classify)
        return found

    def models(self) -> list[ModelInfo]:
        """The segmenters."""
        return [wire.decode_model(model) for model in self._list_served().models]

    def classifiers(self) -> list[ClassifierInfo]:
        return [wire.decode_classifier(classifier) for classifier in self._list_served().classifiers]

    @property
    def addresses(self) -> list[str]:
        """The one in use comes first."""
        return [connection.address for connection in self._connections]

    def report(self, address: str, outcomes: Sequence[pb.Outcome]) -> bool:
        """Returns False if the server has yet to store them, and raises if it cannot be reached.

        It goes over the connection that the parts take, so that a load balancer leads it to the same replica.
        """
        connection = next(connection for connection in self._connections if connection.address == address)
        try:
            return connection.stub.Report(pb.ReportRequest(outcomes=outcomes), timeout=_REPORT_S).stored
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                _warn_of_old_server(address)
                return True
            if error.code() is grpc.StatusCode.UNAVAILABLE:
                self._give_up_on(connection, reconnect=True)
            raise FlawlineError(explain(address, error)) from error

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _list_served(self) -> pb.ListModelsResponse:
        return self._ask_in_turn(lambda to: to.stub.ListModels(pb.ListModelsRequest(), timeout=self._timeout_s))

    def _classify(self, patches: list[bytes]) -> list[Classification]:
        request = b"".join([*patches, pb.ClassifyRequest(model=self._header.model).SerializeToString()])
        try:
            response = self._ask_in_turn(lambda to: to.classify(request, timeout=self._timeout_s))
            return wire.decode_classifications(response)
        except FlawlineError as error:
            return [Classification(error=str(error))] * len(patches)

    def _ask_in_turn[T](self, call: Callable[[Connection], T]) -> T:
        """The answer of the first server that gives one."""
        problems = []
        for connection in self._connections:
            try:
                return call(connection)
            except grpc.RpcError as error:
                problems.append(explain(connection.address, error))
                # Parts stay with a server that has only refused a batch.
                if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                    self._give_up_on(connection, reconnect=True)
        raise FlawlineError("; ".join(problems))

    def _header_for(self, part_id: str | None, ticket: Ticket | None) -> pb.Strip:
        """Counts one more attempt on the ticket."""
        # With neither an id nor a line, this is a try-out, which the server could not tell from a generated id.
        header = pb.Strip(replay=part_id is None and not self._header.line)
        header.MergeFrom(self._header)
        if ticket:
            ticket.attempts += 1
            header.ticket, header.attempt = ticket.id, ticket.attempts
        return header

    def _give_up_on(self, failed: Connection, *, reconnect: bool) -> None:
        """Move it to the back. A replaced channel closes itself once other threads' calls on it have ended."""
        with self._switching:
            if failed in self._connections:
                others = [connection for connection in self._connections if connection is not failed]
                self._connections = [*others, Connection(failed.address, self._tls) if reconnect else failed]


def _borrow(connection: Connection, ticket: Ticket | None) -> OpenStream:
    if ticket:
        ticket.servers.append(connection.address)
    return connection.borrow()


@functools.cache
def _warn_of_old_server(address: str) -> None:
    _log.warning("%s records its own verdicts, and not what the PLC was told: upgrade that server", address)


def _if_in_time(result: Result, latency_ms: float) -> Result:
    """Only the client sees the time that a part spent on the way, or in front of a frozen server."""
    if result.error or result.deadline_ms is None or latency_ms <= result.deadline_ms:
        return result
    message = f"the verdict came {latency_ms:.0f} ms after the last line, and the deadline is {result.deadline_ms:g} ms"
    return result.overruled(PartError(Cause.DEADLINE, message))
