"""Sending scans to a server, or to the first of several that answers."""

import functools
import logging
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self, TypeVar

import grpc
import numpy as np

from flawline import wire
from flawline.classification import Classification, ClassifierInfo, classify_valid
from flawline.errors import Cause, FlawlineError, PartError
from flawline.result import ModelInfo, Result, Section
from flawline.scan import DEFAULT_ADDRESS, MAX_PIXELS, RawPixels, Strip, format_of
from flawline.v1 import inspection_pb2 as pb
from flawline_client.batches import batches_of
from flawline_client.connection import Connection
from flawline_client.lane import Lane, explain
from flawline_client.ticket import Ticket
from flawline_net.tls import Tls

T = TypeVar("T")
_STRIP_BYTES = 2**20
"""Larger blocks are split, so that copying, sending and inspecting overlap."""
_REPORT_S = 2
_SERVER_FAULTS = Cause.CONNECTION, Cause.OVERLOADED, Cause.ENGINE_FAILURE
_log = logging.getLogger(__name__)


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
        # With neither an id nor a line, this is a try-out, which the server could not tell from the id made here.
        header = pb.Strip(replay=part_id is None and not self._header.line)
        header.MergeFrom(self._header)
        if ticket:
            ticket.attempts += 1
            header.ticket, header.attempt = ticket.id, ticket.attempts
        part_id = uuid.uuid4().hex if part_id is None else str(part_id)
        # Kept, so that another server can be sent the whole part.
        messages: list[bytes] = []
        connection, spares = self._connections[0], len(self._connections) - 1
        lane, answered = _borrow(connection, ticket), False
        try:
            handed_over = time.perf_counter()
            for message, handed_over in self._messages(strips, header, part_id, bgr, bits):  # noqa: B007
                messages.append(message)
                lane.send(message)
            while True:
                result = lane.wait(part_id, handed_over + self._timeout_s - time.perf_counter())
                answered = not result.error
                if result.cause not in _SERVER_FAULTS:
                    return _if_in_time(result, 1000 * (time.perf_counter() - handed_over))
                self._give_up_on(connection, reconnect=result.cause is Cause.CONNECTION)
                if not spares or time.perf_counter() > handed_over + self._timeout_s or (ticket and ticket.has_ended):
                    return result
                lane.close()
                connection, spares = self._connections[0], spares - 1
                lane = _borrow(connection, ticket)
                for message in messages:
                    lane.send(message)
        except PartError as error:
            return Result.failed(part_id, error)
        finally:
            if answered:
                connection.give_back(lane)
            else:
                lane.close()

    def inspect_web(
        self, strips: Iterable[RawPixels], web_id: str = "", *, bgr: bool = False, bits: int | None = None
    ) -> Iterator[Section]:
        """Yield the sections of an endless web as they are completed. `strips` is read in another thread.

        A section with no lines is an ERROR after which nothing more was inspected.
        """
        faults: queue.SimpleQueue[Exception] = queue.SimpleQueue()

        def requests() -> Iterator[bytes]:
            lines = 0
            try:
                _check_id(web_id)
                for block in strips:
                    yield from _encode(block, self._header, web_id, lines, bgr, bits)
                    lines += len(block)
            except Exception as error:
                faults.put(error)

        connection, reported = self._connections[0], 0
        call = connection.inspect_web(requests())
        try:
            for response in call:
                reported = response.first_line + response.lines
                yield Section(response.first_line, response.lines, wire.decode_result(response.result))
            if not faults.empty():
                raise faults.get()
        except grpc.RpcError as error:
            self._give_up_on(connection, reconnect=True)
            yield Section(
                reported, 0, Result.failed(web_id, PartError(Cause.CONNECTION, explain(connection.address, error)))
            )
        except PartError as error:
            yield Section(reported, 0, Result.failed(web_id, error))
        finally:
            call.cancel()

    def classify(
        self, patches: Iterable[RawPixels], *, bgr: bool = False, bits: int | None = None
    ) -> list[Classification]:
        """One answer for each patch, of any number and sizes. A bad patch or a lost server is its `error`."""
        if isinstance(patches, np.ndarray) and (patches.ndim < 3 or patches.shape[2:] in ((1,), (3,))):
            raise FlawlineError(f"expected several patches, got one of shape {patches.shape}: put it in a list")
        found = list[Classification]()
        for batch in batches_of(patches, bgr, bits):
            found += classify_valid(batch, self._classify)
        return found

    def models(self) -> list[ModelInfo]:
        """The segmenters."""
        return [wire.decode_model(model) for model in self._list().models]

    def classifiers(self) -> list[ClassifierInfo]:
        return [wire.decode_classifier(classifier) for classifier in self._list().classifiers]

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

    def _list(self) -> pb.ListModelsResponse:
        return self._call(lambda to: to.stub.ListModels(pb.ListModelsRequest(), timeout=self._timeout_s))

    def _classify(self, patches: list[bytes]) -> list[Classification]:
        request = b"".join([*patches, pb.ClassifyRequest(model=self._header.model).SerializeToString()])
        try:
            return wire.decode_classifications(self._call(lambda to: to.classify(request, timeout=self._timeout_s)))
        except FlawlineError as error:
            return [Classification(error=str(error))] * len(patches)

    def _call(self, call: Callable[[Connection], T]) -> T:
        """The first server's answer, for a call that has one."""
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

    def _messages(
        self, strips: Iterable[RawPixels], header: pb.Strip, part_id: str, bgr: bool, bits: int | None
    ) -> Iterator[tuple[bytes, float]]:
        """Each with the time at which the latest lines were handed over."""
        _check_id(part_id)
        lines, pixels, handed_over = 0, 0, time.perf_counter()
        for block in strips:
            handed_over = time.perf_counter()
            format_of(block, bgr=bgr, bits=bits)
            if (pixels := pixels + len(block) * block.shape[1]) > MAX_PIXELS:
                raise PartError(Cause.SCAN_SIZE, f"the scan has over {MAX_PIXELS:,} px: for a web, use inspect_web")
            for message in _encode(block, header, part_id, lines, bgr, bits):
                yield message, handed_over
            lines += len(block)
        last = pb.Strip(part_id=part_id, first_line=lines, last=True)
        last.MergeFrom(header)
        yield pb.InspectStreamRequest(strip=last).SerializeToString(), handed_over

    def _give_up_on(self, failed: Connection, *, reconnect: bool) -> None:
        """Move it to the back. A replaced channel closes itself once other threads' calls on it have ended."""
        with self._switching:
            if failed in self._connections:
                others = [connection for connection in self._connections if connection is not failed]
                self._connections = [*others, Connection(failed.address, self._tls) if reconnect else failed]


def _borrow(connection: Connection, ticket: Ticket | None) -> Lane:
    if ticket:
        ticket.servers.append(connection.address)
    return connection.borrow()


def _encode(
    block: RawPixels, header: pb.Strip, part_id: str, first_line: int, bgr: bool, bits: int | None
) -> Iterator[bytes]:
    pixel_format, named = format_of(block, bgr=bgr, bits=bits), pb.Strip(part_id=part_id)
    named.MergeFrom(header)
    height = max(1, _STRIP_BYTES // max(1, block[:1].nbytes))
    for top in range(0, len(block), height):
        yield wire.encode_request(named, Strip(first_line + top, pixel_format, block[top : top + height]))


@functools.cache
def _warn_of_old_server(address: str) -> None:
    _log.warning("%s records its own verdicts, and not what the PLC was told: upgrade that server", address)


def _check_id(text: str) -> None:
    if len(text) > wire.MAX_ID_LENGTH or text.encode(errors="replace").decode() != text:
        raise PartError(Cause.MALFORMED_SCAN, f"an id must be Unicode text of at most {wire.MAX_ID_LENGTH} characters")


def _if_in_time(result: Result, latency_ms: float) -> Result:
    """Only the client sees the time that a part spent on the way, or in front of a frozen server."""
    if result.error or result.deadline_ms is None or latency_ms <= result.deadline_ms:
        return result
    message = f"the verdict came {latency_ms:.0f} ms after the last line, and the deadline is {result.deadline_ms:g} ms"
    return result.overruled(PartError(Cause.DEADLINE, message))
