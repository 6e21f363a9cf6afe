"""Telling the servers what the PLC was shown, in a thread of its own, so that the PLC never waits for it."""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from flawline import wire
from flawline.errors import Cause, FlawlineError, PartError
from flawline.result import Result
from flawline.v1 import inspection_pb2 as pb
from flawline_client.client import Client
from flawline_client.gateway.trigger import Ending

MAX_WAITING = 100_000
"""About 14 hours of parts at two a second."""
_LISTED_DEFECTS = 100
_RETRY_S = 0.5
_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Report:
    outcome: pb.Outcome
    time: float
    client: Client
    holders: list[str] = field(default_factory=list)
    """The servers that were sent a scan. The last has the one that counts."""

    @property
    def holder(self) -> str | None:
        return self.holders[-1] if self.holders else None


class Reporter:
    """A report goes to the server that has the part's scan. If that is away, another records the part without it."""

    def __init__(self, line: str, client_for: Callable[[int], Client]) -> None:
        self._line, self._client_for = line, client_for
        self._endings: deque[Ending] = deque()
        self._reports: deque[_Report] = deque()
        self._withdrawals: dict[tuple[Client, str], deque[pb.Outcome]] = {}
        self._problem: str | None = None
        self._wake, self._closing = threading.Event(), False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def add(self, ending: Ending) -> None:
        self._endings.append(ending)
        self._wake.set()

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join()
        for report in self._reports:
            _log_lost(report)

    def _run(self) -> None:
        closing = False
        while not closing:
            self._wake.wait(_RETRY_S)
            self._wake.clear()
            closing = self._closing
            while self._endings:
                self._reports.append(self._prepare(self._endings.popleft()))
            while len(self._reports) > MAX_WAITING:
                _log_lost(self._reports.popleft())
            while self._reports and self._send_oldest():
                pass
            self._send_withdrawals()

    def _prepare(self, ending: Ending) -> _Report:
        trigger = ending.trigger
        outcome = _outcome(ending, self._line)
        return _Report(outcome, ending.time, self._client_for(trigger.model_number), list(trigger.ticket.servers))

    def _send_oldest(self) -> bool:
        """With those after it that go the same way. Returns whether they were stored."""
        batch = self._oldest_batch()
        client, holder = batch[0].client, batch[0].holder
        holder_first = [holder, *client.addresses] if holder else client.addresses
        for address in dict.fromkeys(holder_first):
            for report in batch:
                report.outcome.age_ms = max(0, round(1000 * (time.monotonic() - report.time)))
            try:
                stored = client.report(address, [report.outcome for report in batch])
            except FlawlineError as error:
                problem = str(error)
                continue
            self._note_problem(None if stored else f"{address} cannot write its journal")
            for report in batch:
                if stored:
                    self._queue_withdrawals(self._reports.popleft(), address)
                elif report.holder != address:
                    # It has them in its memory, so they must not go to another server while this one answers.
                    report.holders.append(address)
            return stored
        self._note_problem(problem)
        return False

    def _oldest_batch(self) -> list[_Report]:
        first = self._reports[0]

        def goes_the_same_way(report: _Report) -> bool:
            return report.client is first.client and report.holder in (None, first.holder)

        return list(itertools.takewhile(goes_the_same_way, itertools.islice(self._reports, wire.MAX_OUTCOMES)))

    def _queue_withdrawals(self, report: _Report, address: str) -> None:
        """`address` has recorded the part, so the other servers that were sent its scan must not."""
        for other in set(report.holders) - {address}:
            waiting = self._withdrawals.setdefault((report.client, other), deque(maxlen=MAX_WAITING))
            waiting.append(pb.Outcome(ticket=report.outcome.ticket, recorded_elsewhere=True))

    def _send_withdrawals(self) -> None:
        for (client, address), waiting in self._withdrawals.items():
            batch = list(itertools.islice(waiting, wire.MAX_OUTCOMES))
            with suppress(FlawlineError):
                if batch and client.report(address, batch):
                    for _ in batch:
                        waiting.popleft()

    def _note_problem(self, problem: str | None) -> None:
        if problem and not self._problem:
            _log.warning("Records wait for the journal: %s", problem)
        elif self._problem and not problem:
            _log.info("Records reach the journal again")
        self._problem = problem


def _outcome(ending: Ending, line: str) -> pb.Outcome:
    trigger, failure = ending.trigger, ending.failure
    inspected = trigger.result
    # A scan that may be another part's must not be kept as this one's.
    in_doubt = trigger.doubt or (trigger.veto and trigger.veto.cause is wire.GatewayCause.AMBIGUOUS_SCAN)
    outcome = pb.Outcome(ticket=trigger.ticket.id, attempt=0 if in_doubt else trigger.ticket.attempts, line=line)
    if failure is None:
        assert inspected is not None
        outcome.result.CopyFrom(_encode_briefly(inspected))
        return outcome
    error = PartError(Cause.UNSPECIFIED, _as_unicode(failure.reason))
    if inspected is not None and inspected.model:
        shown = inspected.overruled(error)
        outcome.inspected.CopyFrom(_encode_briefly(replace(inspected, defects=())))
    else:
        shown = Result.failed(str(trigger.part_number), error, trigger.model)
    outcome.result.CopyFrom(_encode_briefly(shown))
    outcome.cause = failure.cause
    return outcome


def _as_unicode(text: str) -> str:
    """A file's name may have bytes that are no Unicode."""
    return text.encode(errors="replace").decode()


def _encode_briefly(result: Result) -> pb.Result:
    return wire.encode_result(replace(result, defects=result.defects[:_LISTED_DEFECTS], mask_runs=None))


def _log_lost(report: _Report) -> None:
    outcome = report.outcome
    shown = outcome.cause or pb.Verdict.Name(outcome.result.verdict).removeprefix("VERDICT_")
    _log.error("Part %s: no journal could be told that it ended as %s", outcome.result.part_id, shown)
