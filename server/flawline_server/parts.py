"""Telling the parts in a stream of strips from one another."""

import time
from collections.abc import Iterator, Mapping

from flawline import wire
from flawline.errors import Cause, PartError
from flawline.v1 import inspection_pb2 as pb
from flawline_engine.assembly import Assembly
from flawline_engine.inspector import Inspector


class Part:
    """A part whose strips are arriving. Once one is wrong, the rest are dropped, and that error is its answer."""

    def __init__(self, first: pb.Strip, inspectors: Mapping[str, Inspector]) -> None:
        self.id = first.part_id
        self.first_arrival = self.last_arrival = time.perf_counter()
        self.error: PartError | None = None
        only = next(iter(inspectors)) if len(inspectors) == 1 else ""
        self.inspector = inspectors.get(first.model or only)
        self.assembly = Assembly(self.inspector.info.geometry) if self.inspector else None
        if self.inspector is None:
            came = f"there is no model {first.model[:64]!r}" if first.model else "no model was named"
            self.fail(Cause.UNKNOWN_MODEL, f"{came}: this server has {', '.join(inspectors)}")
        if len(self.id) > wire.MAX_ID_LENGTH:
            self.fail(Cause.MALFORMED_SCAN, f"the part id has over {wire.MAX_ID_LENGTH} characters")

    def add(self, strip: pb.Strip) -> None:
        self.last_arrival = time.perf_counter()
        if self.assembly is not None:
            try:
                self.assembly.add(wire.decode_strip(strip))
            except PartError as error:
                self.fail(error.cause, str(error))

    def fail(self, cause: Cause, message: str) -> None:
        self.error = self.error or PartError(cause, message)
        self.assembly = None


class PartReader:
    """Follows one stream. Its methods yield the parts that have ended, whole or not."""

    def __init__(self, inspectors: Mapping[str, Inspector]) -> None:
        self._inspectors = inspectors
        self._open: Part | None = None

    def feed(self, strip: pb.Strip) -> Iterator[Part]:
        if self._open and self._open.id != strip.part_id:
            yield from self.cut_short("the next part began")
        part = self._open or Part(strip, self._inspectors)
        part.add(strip)
        self._open = None if strip.last else part
        if strip.last:
            yield part

    def cut_short(self, event: str) -> Iterator[Part]:
        if part := self._open:
            self._open = None
            part.fail(Cause.INCOMPLETE_SCAN, f"{event} before a strip with `last` came")
            yield part
