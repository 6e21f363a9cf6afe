"""Counting and journalling each part once, with the verdict that its PLC was shown."""

from dataclasses import dataclass
from typing import Self

from flawline import wire
from flawline.result import Result
from flawline.scan import Pixels
from flawline.v1 import inspection_pb2 as pb
from flawline_server.journal_writer import JournalWriter
from flawline_server.metrics import Metrics


@dataclass(frozen=True)
class Attempt:
    """One of the scans that a gateway sent for one trigger."""

    ticket: str
    number: int

    @classmethod
    def of(cls, first: pb.Strip) -> Self | None:
        return cls(first.ticket, first.attempt) if 0 < len(first.ticket) <= wire.MAX_ID_LENGTH else None


class Recorder:
    """Used from the event loop."""

    def __init__(self, metrics: Metrics, journal: JournalWriter | None) -> None:
        self._metrics, self._journal = metrics, journal

    def add(self, result: Result, line: str, scan: Pixels | None, attempt: Attempt | None) -> None:
        self._metrics.record(result, line)
        if self._journal:
            self._journal.add(result, line[: wire.MAX_ID_LENGTH], scan)

    def close(self) -> None:
        if self._journal:
            self._journal.close()
