"""Sending scans to a server, or to the first of several that answers."""

import queue
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Self, TypeVar

import grpc

from flawline import wire
from flawline.errors import Cause, FlawlineError, PartError
from flawline.result import ModelInfo, Result, Section
from flawline.scan import DEFAULT_ADDRESS, MAX_PIXELS, RawPixels, Strip, format_of
from flawline.tls import Tls
from flawline.v1 import inspection_pb2 as pb
from flawline_client.attempt import Attempt
from flawline_client.connection import Connection

Request = TypeVar("Request", pb.InspectStreamRequest, pb.InspectWebRequest)
_STRIP_BYTES = 2**20
"""Larger blocks are split, so that copying, sending and inspecting overlap."""
_SERVER_FAULTS = Cause.CONNECTION, Cause.OVERLOADED, Cause.ENGINE_FAILURE


class Client:
    """Inspecting always returns a Result: a bad array, a lost server or a late answer is an ERROR.

    Any number of threads may share one client. `address` may list several servers, also with commas between.
    `model` may be left out if they have only one. `deadline_ms` replaces the server's. `timeout_s` is the longest
    wait after a part's last line, by default 5 s or a second over `deadline_ms`.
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
    ) -> None:
        addresses = [part.strip() for part in (address.split(",") if isinstance(address, str) else address)]
        if not addresses or not all(addresses):
            raise FlawlineError(f"expected one or more addresses such as {DEFAULT_ADDRESS}, got {address!r}")
        self._header = pb.Strip(model=model, line=line, deadline_ms=deadline_ms or 0)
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
        self, strips: Iterable[RawPixels], part_id: str | None = None, *, bgr: bool = False, bits: int | None = None
    ) -> Result:
        """Send each block of lines as it comes.

        `strips` is read to its end in the calling thread, and a block's memory may be reused once the next is
        asked for. If it raises, the part is abandoned and the exception passes through.
        """
        part_id = uuid.uuid4().hex if part_id is None else str(part_id)
        # Kept, so that another server can be sent the whole part.
        messages: list[bytes] = []
        spares = len(self._connections) - 1
        attempt, lines, pixels = Attempt(self._connections[0], part_id, ()), 0, 0
        try:
            _check_id(part_id)
            handed_over = time.perf_counter()
            for block in strips:
                handed_over = time.perf_counter()
                format_of(block, bgr=bgr, bits=bits)
                if (pixels := pixels + len(block) * block.shape[1]) > MAX_PIXELS:
                    raise PartError(Cause.SCAN_SIZE, f"the scan has over {MAX_PIXELS:,} px: for a web, use inspect_web")
                for request in self._requests(pb.InspectStreamRequest, block, part_id, lines, bgr, bits):
                    messages.append(request.SerializeToString())
                    attempt.send(messages[-1])
                lines += len(block)
            last = pb.Strip(first_line=lines, last=True, part_id=part_id)
            last.MergeFrom(self._header)
            messages.append(pb.InspectStreamRequest(strip=last).SerializeToString())
            attempt.send(messages[-1])
            while True:
                left_s = handed_over + self._timeout_s - time.perf_counter()
                result = attempt.wait(left_s)
                if result.cause not in _SERVER_FAULTS:
                    return _if_in_time(result, 1000 * (time.perf_counter() - handed_over))
                self._give_up_on(attempt.connection, reconnect=result.cause is Cause.CONNECTION)
                if not spares or time.perf_counter() > handed_over + self._timeout_s:
                    return result
                attempt, spares = Attempt(self._connections[0], part_id, messages), spares - 1
        except PartError as error:
            return Result.failed(part_id, error)
        finally:
            attempt.close()

    def inspect_web(
        self, strips: Iterable[RawPixels], web_id: str = "", *, bgr: bool = False, bits: int | None = None
    ) -> Iterator[Section]:
        """Yield the sections of an endless web as they are completed. `strips` is read in another thread.

        A section with no lines is an ERROR after which nothing more was inspected.
        """
        faults: queue.SimpleQueue[Exception] = queue.SimpleQueue()

        def requests() -> Iterator[pb.InspectWebRequest]:
            lines = 0
            try:
                _check_id(web_id)
                for block in strips:
                    yield from self._requests(pb.InspectWebRequest, block, web_id, lines, bgr, bits)
                    lines += len(block)
            except Exception as error:
                faults.put(error)

        connection, reported = self._connections[0], 0
        call = connection.stub.InspectWeb(requests())
        try:
            for response in call:
                reported = response.first_line + response.lines
                yield Section(response.first_line, response.lines, wire.decode_result(response.result))
            if not faults.empty():
                raise faults.get()
        except grpc.RpcError as error:
            self._give_up_on(connection, reconnect=True)
            yield Section(reported, 0, Result.failed(web_id, PartError(Cause.CONNECTION, connection.explain(error))))
        except PartError as error:
            yield Section(reported, 0, Result.failed(web_id, error))
        finally:
            call.cancel()

    def models(self) -> list[ModelInfo]:
        problems = []
        for connection in self._connections:
            try:
                response = connection.stub.ListModels(pb.ListModelsRequest(), timeout=self._timeout_s)
                return [wire.decode_model(model) for model in response.models]
            except grpc.RpcError as error:
                problems.append(connection.explain(error))
                self._give_up_on(connection, reconnect=True)
        raise FlawlineError("; ".join(problems))

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _requests(
        self, kind: type[Request], block: RawPixels, part_id: str, first_line: int, bgr: bool, bits: int | None
    ) -> Iterator[Request]:
        pixel_format = format_of(block, bgr=bgr, bits=bits)
        height = max(1, _STRIP_BYTES // max(1, block[:1].nbytes))
        for top in range(0, len(block), height):
            request = kind(strip=self._header)
            request.strip.part_id = part_id
            wire.encode_strip(Strip(first_line + top, pixel_format, block[top : top + height]), request.strip)
            yield request

    def _give_up_on(self, failed: Connection, *, reconnect: bool) -> None:
        """Move it to the back. A replaced channel closes itself once other threads' calls on it have ended."""
        with self._switching:
            if failed in self._connections:
                others = [connection for connection in self._connections if connection is not failed]
                self._connections = [*others, Connection(failed.address, self._tls) if reconnect else failed]


def _check_id(text: str) -> None:
    if len(text) > wire.MAX_ID_LENGTH or text.encode(errors="replace").decode() != text:
        raise PartError(Cause.MALFORMED_SCAN, f"an id must be Unicode text of at most {wire.MAX_ID_LENGTH} characters")


def _if_in_time(result: Result, latency_ms: float) -> Result:
    """Only the client sees the time that a part spent on the way, or in front of a frozen server."""
    if result.error or result.deadline_ms is None or latency_ms <= result.deadline_ms:
        return result
    message = f"the verdict came {latency_ms:.0f} ms after the last line, and the deadline is {result.deadline_ms:g} ms"
    return result.overruled(PartError(Cause.DEADLINE, message))
