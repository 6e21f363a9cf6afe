"""Counting and journalling each part once, with the verdict that its PLC was shown."""

import asyncio
import datetime
import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Self

from flawline import wire
from flawline.errors import Cause, FlawlineError, PartError
from flawline.result import Result, Verdict
from flawline.scan import Pixels
from flawline.v1 import inspection_pb2 as pb
from flawline_server.journal.record import UNCONFIRMED, Record
from flawline_server.journal.store import Change
from flawline_server.journal.writer import JournalWriter
from flawline_server.metrics import Metrics

HOLD_S, MAX_HELD, MAX_HELD_BYTES = 10, 1024, 256 * 2**20
_REMEMBERED_TICKETS = 20_000
_SYNC_S, _POLL_S = 1, 0.01
_MAX_AGE_MS, _MAX_ERROR_LENGTH = 10**10, 4096
_CAUSES: dict[str, Cause | wire.GatewayCause] = {cause: cause for cause in Cause}
_CAUSES |= {cause: cause for cause in wire.GatewayCause}


@dataclass(frozen=True)
class Attempt:
    """One of the scans that a gateway sent for one trigger."""

    ticket: str
    number: int

    @classmethod
    def of(cls, first: pb.Strip) -> Self | None:
        return cls(first.ticket, first.attempt) if 0 < len(first.ticket) <= wire.MAX_ID_LENGTH else None


@dataclass(frozen=True)
class _Held:
    attempt: int
    result: Result
    line: str
    scan: Pixels | None
    time: datetime.datetime
    timer: asyncio.TimerHandle


class Recorder:
    """Used from the event loop. A result with a ticket is held until its gateway reports."""

    def __init__(self, metrics: Metrics, journal: JournalWriter | None) -> None:
        self._metrics, self._journal = metrics, journal
        self._held: dict[str, _Held] = {}
        self._reported: dict[str, None] = {}

    def add(self, result: Result, line: str, scan: Pixels | None, attempt: Attempt | None) -> None:
        if attempt is None:
            self._metrics.record(result, line)
            self._write(Change(_record(result, line, _now())), scan, result)
        elif attempt.ticket not in self._reported:
            self._hold(attempt, result, line, scan if self._journal else None)

    async def report(self, outcomes: Sequence[pb.Outcome], served: Container[str]) -> bool:
        """Returns whether they are on the disk. `served` has the names of the models."""
        _check(outcomes)
        journal = self._journal
        for outcome in outcomes:
            if journal and journal.is_full:
                return False
            if outcome.ticket not in self._reported:
                self._conclude(outcome, served)
        if journal is None:
            return True
        added = journal.added
        for _ in range(round(_SYNC_S / _POLL_S)):
            if journal.written >= added:
                return True
            await asyncio.sleep(_POLL_S)
        return False

    def close(self) -> None:
        for ticket in list(self._held):
            self._give_up(ticket)
        if self._journal:
            self._journal.close()

    def _hold(self, attempt: Attempt, result: Result, line: str, scan: Pixels | None) -> None:
        """Only the latest attempt."""
        if (earlier := self._held.get(attempt.ticket)) and earlier.attempt > attempt.number:
            return
        self._release(attempt.ticket)
        timer = asyncio.get_running_loop().call_later(HOLD_S, self._give_up, attempt.ticket)
        self._held[attempt.ticket] = _Held(attempt.number, result, line, scan, _now(), timer)
        while len(self._held) > MAX_HELD or self._held_bytes() > MAX_HELD_BYTES:
            self._give_up(next(iter(self._held)))

    def _held_bytes(self) -> int:
        return sum(held.scan.nbytes for held in self._held.values() if held.scan is not None)

    def _release(self, ticket: str) -> _Held | None:
        if held := self._held.pop(ticket, None):
            held.timer.cancel()
        return held

    def _give_up(self, ticket: str) -> None:
        """The part is not counted yet, because its report may still come."""
        held = self._release(ticket)
        assert held
        self._metrics.unconfirmed.inc()
        error = PartError(Cause.UNSPECIFIED, f"no gateway has said what the PLC was shown. {_said(held.result)}")
        record = replace(_record(held.result.overruled(error), held.line, held.time), cause=UNCONFIRMED)
        self._write(Change(record, ticket), held.scan, held.result)

    def _conclude(self, outcome: pb.Outcome, served: Container[str]) -> None:
        held = self._release(outcome.ticket)
        self._reported[outcome.ticket] = None
        if len(self._reported) > _REMEMBERED_TICKETS:
            del self._reported[next(iter(self._reported))]
        if outcome.recorded_elsewhere:
            return self._write(Change(None, outcome.ticket))
        shown, cause = _shown(outcome, held)
        own = held if held and held.attempt == outcome.attempt else None
        if own and own.result.verdict is shown.verdict and own.result.cause is shown.cause:
            counted = own.result
        else:
            # A client's own words must not become the metrics' labels.
            counted = replace(shown, model=shown.model if shown.model in served else "", defects=(), timings_ms={})
        self._metrics.record(counted, outcome.line, cause if isinstance(cause, wire.GatewayCause) else None)
        time = _now() - datetime.timedelta(milliseconds=min(outcome.age_ms, _MAX_AGE_MS))
        record = replace(_record(shown, outcome.line, time), cause=cause)
        change = Change(record, outcome.ticket, disowns_scan=not outcome.attempt)
        return self._write(change, own.scan, own.result) if own else self._write(change)

    def _write(self, change: Change, scan: Pixels | None = None, inspected: Result | None = None) -> None:
        if self._journal:
            self._journal.add(change, scan, None if inspected is None else inspected.mask_runs)


def _shown(outcome: pb.Outcome, held: _Held | None) -> tuple[Result, Cause | wire.GatewayCause | None]:
    """The result that the PLC was shown, and its cause. Its error says what the inspection had found."""
    shown = wire.decode_result(outcome.result)
    if shown.verdict is not Verdict.ERROR:
        return shown, None
    inspected = held.result if held else None
    if outcome.HasField("inspected"):
        inspected = wire.decode_result(outcome.inspected)
    error, cause = shown.error or "", _CAUSES.get(outcome.cause, Cause.UNSPECIFIED)
    if inspected is not None and inspected.error != error:
        error = f"{error}. {_said(inspected)}"
    plain_cause = cause if isinstance(cause, Cause) else Cause.UNSPECIFIED
    return shown.overruled(PartError(plain_cause, error[:_MAX_ERROR_LENGTH])), cause


def _said(result: Result) -> str:
    detail = result.error or f"score {result.score:.3f}"
    return f"The inspection said {result.verdict}: {detail}"


def _check(outcomes: Sequence[pb.Outcome]) -> None:
    if len(outcomes) > wire.MAX_OUTCOMES:
        raise FlawlineError(f"got {len(outcomes)} outcomes: send at most {wire.MAX_OUTCOMES} in one report")
    for outcome in outcomes:
        result = outcome.result
        names = outcome.ticket, result.model, result.model_sha256, result.backend, result.part_id
        if not outcome.ticket or max(map(len, names)) > wire.MAX_ID_LENGTH:
            raise FlawlineError(f"an outcome needs a ticket, and names of at most {wire.MAX_ID_LENGTH} characters")
        if result.verdict in (pb.VERDICT_OK, pb.VERDICT_NOK) and not math.isfinite(result.score + result.threshold):
            raise FlawlineError(f"the outcome of the part {result.part_id!r} needs a score and a threshold")


def _record(result: Result, line: str, time: datetime.datetime) -> Record:
    return Record.of(result, line[: wire.MAX_ID_LENGTH], time)


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)
