"""The rules of the handshake: what each command does, and what the PLC is shown.

It knows no protocol and does no I/O. Times are passed in, in seconds.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Mapping

from flawline.result import ModelInfo, Result, Verdict
from flawline.wire import GatewayCause
from flawline_client.gateway.pairing import ByNumber, ByWindow, Pairing
from flawline_client.gateway.signals import Command, ShownResult, Status
from flawline_client.gateway.trigger import Ending, Failure, Timing, Trigger

MAX_PARTS = 8
"""Between their trigger and the acknowledgement of their result."""
_BLIND_S = 1
"""A source that has not looked for this long is stuck."""
_REPEATED = Failure(GatewayCause.PLC_RESTART, "two parts had this number, so the PLC could mix up their results")
_AWAY = Failure(GatewayCause.PLC_RESTART, "the PLC fell silent and connected anew, so it may have restarted")
_MISSED = Failure(GatewayCause.MISSED_TRIGGER, "its trigger came while the gateway was not ready")
_log = logging.getLogger(__name__)


class Handshake:
    """Any thread may call. `on_ending` is called once for each trigger, and must not wait."""

    def __init__(
        self, timing: Timing, now: float, on_ending: Callable[[Ending], None], *, by_number: bool = False
    ) -> None:
        self._timing, self._on_ending, self._lock = timing, on_ending, threading.Lock()
        self.by_number = by_number
        self._pairing: Pairing = ByNumber() if by_number else ByWindow(timing.settle_s, now)
        self.models: Mapping[int, ModelInfo] = {}
        """Those that the server has now, by number."""

        self._triggers: deque[Trigger] = deque()
        """Taken and not yet acknowledged, the oldest first."""
        self._recent: deque[Trigger] = deque(maxlen=4 * MAX_PARTS)
        """Missed ones too."""
        self._next_window_at = 0.0
        """An earlier trigger's window would overlap the last one's."""

        # Signals that are high at the start are left over from before it, and must fall before they count.
        self._command = Command(trigger=True, acknowledge=True)
        self._trigger_was_low = False
        self._lets_results_wait = False
        """Whether this PLC has ever acknowledged a result while a later part was under way."""
        self._barred_number: int | None = None
        """Parts with this number can fail, but not pass."""

        self._trigger_taken = self._missed_trigger = False
        self._missed_trigger_count = self._stray_scan_count = 0

        self._looked_until: float | None = None
        """None for a source that does not poll."""
        self._is_blind = False

    def command(self, command: Command, now: float, *, may_have_restarted: bool = False) -> None:
        """The PLC has written. It `may_have_restarted` since it last wrote Trigger, Acknowledge and Reset."""
        with self._lock:
            before, self._command = self._command, command
            # A PLC that stopped with Trigger high raises it for its new first part, and no signal changes.
            triggers_again = may_have_restarted and self._trigger_taken and _levels(command) == _levels(before)
            # Before anything becomes final, so that it cannot take a result that the PLC has had no chance to read.
            if command.acknowledge and not before.acknowledge:
                self._acknowledge(now)
            self._advance(now)
            if command.reset and not before.reset:
                self._drop_all("the PLC set Reset", now)
                self._missed_trigger, self._barred_number = False, None
            if not command.trigger:
                self._trigger_was_low, self._trigger_taken = True, False
            elif not before.trigger or triggers_again:
                self._trigger(command.part_number, command.model_number, now)

    def status(self, now: float, *, read_by_plc: bool = True, may_be_other: bool = False) -> Status:
        """What a client that `may_be_other` than the PLC has read counts as shown only once it is acknowledged."""
        with self._lock:
            self._advance(now)
            shown = None if self._command.acknowledge else self._oldest_if_final()
            if shown and read_by_plc:
                shown.was_read = True
                if not may_be_other:
                    self._end(shown, shown.failure, now)
            models = self.models.get(self._command.model_number), shown.model if shown else None
            return Status(
                ready=self._is_ready(now),
                trigger_taken=self._trigger_taken,
                busy=any(not trigger.final for trigger in self._triggers),
                missed_trigger=self._missed_trigger,
                heartbeat=int(now) % 2 == 1,
                demo=any(model and model.demo for model in models),
                out_of_step=not self._pairing.is_in_step,
                result=_shown_result(shown) if shown else ShownResult(),
                unacknowledged_parts=len(self._triggers),
                missed_trigger_count=self._missed_trigger_count,
                stray_scan_count=self._stray_scan_count,
            )

    def plc_was_away(self) -> None:
        """If it has restarted, the results that wait are of parts that it no longer knows."""
        with self._lock:
            for trigger in self._triggers:
                trigger.withhold(_AWAY)

    def claim(self, earliest: float, latest: float, part_number: int | None = None) -> Trigger | None:
        """A scan appeared between these two times. Returns the trigger that owns it, if one does."""
        with self._lock:
            self._advance(earliest)
            trigger = self._pairing.claim(earliest, latest, part_number)
            if trigger and not trigger.final:
                return trigger
            self._stray_scan_count += 1
            return None

    def conclude(self, trigger: Trigger, result: Result, now: float, *, unless_it_grows: bool = False) -> None:
        """`unless_it_grows` offers the ERROR of an unfinished file, to be shown if nothing better comes in time."""
        with self._lock:
            if not trigger.final and now < trigger.due:
                trigger.result, trigger.concluded = result, not unless_it_grows

    def void(self, trigger: Trigger, reason: str) -> None:
        """Its scan has turned out to be in doubt."""
        with self._lock:
            trigger.doubt = trigger.doubt or reason

    def rivals(self, trigger: Trigger, now: float) -> list[Trigger]:
        """The later triggers whose scan the camera may be writing now."""
        with self._lock:
            later = [other for other in self._recent if other.came > trigger.came and not other.has_scan]
            if self.by_number:
                return [other for other in later if other.part_number == trigger.part_number]
            return [other for other in later if other.opens <= now]

    def looked(self, until: float) -> None:
        """From a source that polls: every scan that appeared before this time has been claimed."""
        with self._lock:
            self._looked_until, self._is_blind = until, False
            self._advance(until)

    def lose_sight(self, now: float, reason: str) -> None:
        """From a source that cannot look."""
        with self._lock:
            self._looked_until, self._is_blind = now, True
            self._pairing.lose_sight(now, reason)

    def is_in_step(self, now: float) -> bool:
        with self._lock:
            self._advance(now)
            return self._pairing.is_in_step

    def close(self, now: float) -> None:
        with self._lock:
            self._advance(now)
            self._drop_all("the gateway stopped", now)

    def _seen_until(self, now: float) -> float:
        return now if self._looked_until is None else min(now, self._looked_until)

    def _advance(self, now: float) -> None:
        seen_until = self._seen_until(now)
        self._pairing.advance(seen_until)
        for trigger in self._triggers:
            if not trigger.final:
                _finalise_if_due(trigger, now, is_decided=self._pairing.is_decided(trigger, seen_until))

    def _is_ready(self, now: float) -> bool:
        can_see = not self._is_blind and now - self._seen_until(now) < _BLIND_S
        has_room = len(self._triggers) < MAX_PARTS and (self.by_number or now >= self._next_window_at)
        has_model = self._command.model_number in self.models
        return self._trigger_was_low and can_see and has_room and has_model and self._pairing.is_in_step

    def _oldest_if_final(self) -> Trigger | None:
        return self._triggers[0] if self._triggers and self._triggers[0].final else None

    def _acknowledge(self, now: float) -> None:
        trigger = self._oldest_if_final()
        if trigger is None:
            return
        self._triggers.popleft()
        if trigger.was_read:
            self._end(trigger, trigger.failure, now)
        else:
            self._drop(trigger, "the PLC acknowledged the result without reading it", now)
        self._lets_results_wait |= bool(self._triggers)

    def _trigger(self, part_number: int, model_number: int, now: float) -> None:
        must_fault = self._clear_leftovers(part_number, now)
        taken = self._is_ready(now)
        self._trigger_taken, self._missed_trigger = taken, not taken
        window_s = self._timing.window_ms / 1000
        opens = now + self._timing.delay_ms / 1000
        trigger = Trigger(
            part_number,
            model_number,
            self.models.get(model_number),
            came=now,
            opens=opens,
            closes=opens + window_s,
            due=opens + window_s + self._timing.timeout_ms / 1000,
            taken=taken,
            veto=_REPEATED if must_fault else None,
            may_pass=part_number != self._barred_number,
        )
        self._pairing.expect(trigger)
        self._recent.append(trigger)
        self._next_window_at = now + window_s
        if taken:
            self._triggers.append(trigger)
        else:
            self._missed_trigger_count += 1
            _log.warning("Part %d: %s", part_number, _MISSED.reason)
            trigger.final = True
            self._end(trigger, _MISSED, now)

    def _clear_leftovers(self, number: int, now: float) -> bool:
        """A PLC that has restarted would take an old result for the new part's. Returns whether that must be a fault.

        The connection may not show a restart, but the part numbers do: they repeat, or begin again.
        """
        if number != self._barred_number:
            self._barred_number = None
        twins = [trigger for trigger in self._triggers if trigger.part_number == number]
        latest_numbers = [trigger.part_number for trigger in self._recent][-2:]
        if latest_numbers == [number, number]:
            # This PLC does not number its parts. It goes by the order of the results, so none may be dropped.
            if not any(twin.final for twin in twins):
                return False
        elif all(twin.final for twin in twins):
            begins_again = any(trigger.final and number <= 1 < trigger.part_number for trigger in self._triggers)
            # Where results wait as a matter of course, that is only a counter going round.
            if twins or (begins_again and not self._lets_results_wait):
                self._drop_all("the PLC began its part numbers again", now)
            if twins:
                # If it goes by the order after all, it is now one result behind.
                self._barred_number = number
            return False
        for twin in twins:
            twin.withhold(_REPEATED)
        return True

    def _drop_all(self, reason: str, now: float) -> None:
        while self._triggers:
            self._drop(self._triggers.popleft(), reason, now)

    def _drop(self, trigger: Trigger, reason: str, now: float) -> None:
        if not trigger.ticket.has_ended:
            _log.warning("Part %d: its result was never shown, because %s", trigger.part_number, reason)
        unshown_fault = f". It would have been fault {trigger.fault_code:d}" if trigger.failure else ""
        trigger.final = True
        self._end(trigger, Failure(GatewayCause.NOT_SHOWN, reason + unshown_fault), now)

    def _end(self, trigger: Trigger, failure: Failure | None, now: float) -> None:
        if not trigger.ticket.has_ended:
            trigger.ticket.has_ended = True
            self._on_ending(Ending(trigger, failure, now))


def _levels(command: Command) -> tuple[bool, bool, bool]:
    return command.trigger, command.acknowledge, command.reset


def _shown_result(trigger: Trigger) -> ShownResult:
    result = None if trigger.failure else trigger.result
    return ShownResult(
        verdict=Verdict.ERROR if result is None else result.verdict,
        fault_code=trigger.fault_code,
        part_number=trigger.part_number,
        model_number=trigger.model_number,
        score=0.0 if result is None else result.score,
        defect_count=0 if result is None else result.defect_count,
    )


def _finalise_if_due(trigger: Trigger, now: float, *, is_decided: bool) -> None:
    """Or sooner, once there is nothing to wait for. `is_decided` says that no other scan can come for it."""
    is_complete = is_decided and (trigger.concluded or trigger.doubt or not trigger.has_scan)
    # Without a window, a trigger that has no scan is decided by the first look after it is due.
    if is_complete or now >= trigger.due + (0 if is_decided else _BLIND_S):
        trigger.final, trigger.failure = True, _failure(trigger, is_decided=is_decided)
        if trigger.failure:
            _log.warning("Part %d: fault %d, %s", trigger.part_number, trigger.fault_code, trigger.failure.reason)


def _failure(trigger: Trigger, *, is_decided: bool) -> Failure | None:
    result = trigger.result
    if not is_decided:
        return Failure(GatewayCause.TIMEOUT, "the camera's folder did not answer in time")
    if trigger.doubt:
        return Failure(GatewayCause.AMBIGUOUS_SCAN, trigger.doubt)
    if not trigger.has_scan:
        return Failure(GatewayCause.NO_SCAN, "no scan came in time")
    if result is not None and result.cause:
        return Failure(result.cause, result.error or result.cause)
    if result is None or not trigger.concluded:
        return Failure(GatewayCause.TIMEOUT, "its result was not ready in time")
    if result.verdict is Verdict.OK and not trigger.may_pass:
        return _REPEATED
    return trigger.veto
