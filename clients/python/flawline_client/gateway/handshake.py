"""What the PLC is shown. It does no I/O: times are passed in, in seconds."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from enum import IntFlag, auto

from flawline.result import ModelInfo, Result, Verdict
from flawline.wire import GatewayCause
from flawline_client.gateway.pairing import ByNumber, ByWindow, Pairing
from flawline_client.gateway.trigger import Ending, Failure, Fault, Timing, Trigger

__all__ = ["COMMAND_WORDS", "MAX_PARTS", "STATUS_WORDS", "Control", "Fault", "Handshake", "Status", "Timing"]

MAX_PARTS = 8
"""Between their trigger and the acknowledgement of their result."""
COMMAND_WORDS, STATUS_WORDS = 4, 10
_WORD = 2**16
_BLIND_S = 1
"""A source that has not looked for this long is stuck."""
_REPEATED = Failure(GatewayCause.PLC_RESTART, "two parts had this number, so the PLC could mix up their results")
_AWAY = Failure(GatewayCause.PLC_RESTART, "the PLC fell silent and connected anew, so it may have restarted")
_log = logging.getLogger(__name__)


class Control(IntFlag):
    TRIGGER = auto()
    ACKNOWLEDGE = auto()
    RESET = auto()


class Status(IntFlag):
    READY = auto()
    TRIGGER_TAKEN = auto()
    BUSY = auto()
    RESULT_VALID = auto()
    PASS = auto()
    FAIL = auto()
    FAULT = auto()
    MISSED_TRIGGER = auto()
    HEARTBEAT = auto()
    DEMO = auto()
    OUT_OF_STEP = auto()


class Handshake:
    """Any thread may call. `on_ending` is called once for each trigger, and must not wait."""

    def __init__(
        self, timing: Timing, now: float, on_ending: Callable[[Ending], None], *, by_number: bool = False
    ) -> None:
        self._timing, self._on_ending, self._lock = timing, on_ending, threading.Lock()
        self.by_number = by_number
        self._pairing: Pairing = ByNumber() if by_number else ByWindow(timing.settle_s, now)
        self._triggers: deque[Trigger] = deque()
        self._recent: deque[Trigger] = deque(maxlen=4 * MAX_PARTS)
        """Missed ones too."""
        # Bits that are high at the start are left over from before it, and must fall before they count.
        self._control, self._model_number = Control.TRIGGER | Control.ACKNOWLEDGE, 0
        self._armed = self._taken = self._missed = self._blind = self._lets_results_wait = False
        self._misses = self._strays = 0
        self._free_at = 0.0
        self._looked: float | None = None
        self._barred_number: int | None = None
        self.models: Mapping[int, ModelInfo] = {}
        """Those that the server has now, by number."""

    def command(self, words: Sequence[int], now: float, *, anew: bool = False) -> None:
        """The PLC has written its words: control, model number, and the part number's high and low half.

        `anew` says that it may have restarted since it last wrote the control word.
        """
        with self._lock:
            control, self._model_number = Control(words[0] & 0b111), words[1]
            # A PLC that stopped with Trigger high raises it for its new first part, and the word does not change.
            triggers_again = anew and self._taken and control == self._control
            rising, self._control = control & ~self._control, control
            # Before anything settles, so that it cannot take a result that the PLC has had no chance to read.
            if Control.ACKNOWLEDGE in rising and self._triggers and self._triggers[0].final:
                first = self._triggers.popleft()
                if first.was_read:
                    self._end(first, first.failure, now)
                self._drop(first, "the PLC acknowledged the result without reading it", now)
                self._lets_results_wait |= bool(self._triggers)
            self._advance(now)
            if Control.RESET in rising:
                self._drop_all("the PLC set Reset", now)
                self._missed, self._barred_number = False, None
            if Control.TRIGGER not in control:
                self._armed, self._taken = True, False
            elif Control.TRIGGER in rising or triggers_again:
                self._trigger(words[2] * _WORD + words[3], now)

    def status(self, now: float, *, read_by_plc: bool = True, may_be_other: bool = False) -> list[int]:
        """What a client that `may_be_other` than the PLC has read counts as shown only once it is acknowledged."""
        with self._lock:
            self._advance(now)
            first = self._triggers[0] if self._triggers and Control.ACKNOWLEDGE not in self._control else None
            shown = first if first and first.final else None
            if shown and read_by_plc:
                shown.was_read = True
                if not may_be_other:
                    self._end(shown, shown.failure, now)
            result = shown.result if shown and not shown.failure else None
            models = self.models.get(self._model_number), shown.model if shown else None
            bits = {
                Status.READY: self._is_ready(now),
                Status.TRIGGER_TAKEN: self._taken,
                Status.BUSY: any(not trigger.final for trigger in self._triggers),
                Status.RESULT_VALID: shown is not None,
                Status.PASS: result is not None and result.verdict is Verdict.OK,
                Status.FAIL: result is not None and result.verdict is Verdict.NOK,
                Status.FAULT: shown is not None and result is None,
                Status.MISSED_TRIGGER: self._missed,
                Status.HEARTBEAT: int(now) % 2 == 1,
                Status.DEMO: any(model and model.demo for model in models),
                Status.OUT_OF_STEP: not self._pairing.is_sure,
            }
            words = [shown.fault, *divmod(shown.part_number, _WORD), shown.model_number] if shown else [0] * 4
            words += [0, 0] if result is None else [round(10_000 * result.score), min(result.defect_count, _WORD - 1)]
            counts = [len(self._triggers), self._misses % _WORD, self._strays % _WORD]
            return [int(word) for word in (sum(bit for bit, on in bits.items() if on), *words, *counts)]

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
            self._strays += 1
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
            self._looked, self._blind = until, False
            self._advance(until)

    def lose_sight(self, now: float, reason: str) -> None:
        """From a source that cannot look."""
        with self._lock:
            self._looked, self._blind = now, True
            self._pairing.lose_sight(now, reason)

    def is_in_step(self, now: float) -> bool:
        with self._lock:
            self._advance(now)
            return self._pairing.is_sure

    def close(self, now: float) -> None:
        with self._lock:
            self._advance(now)
            self._drop_all("the gateway stopped", now)

    def _seen_until(self, now: float) -> float:
        return now if self._looked is None else min(now, self._looked)

    def _advance(self, now: float) -> None:
        seen_until = self._seen_until(now)
        self._pairing.advance(seen_until)
        for trigger in self._triggers:
            if not trigger.final:
                _settle(trigger, now, is_decided=self._pairing.is_decided(trigger, seen_until))

    def _is_ready(self, now: float) -> bool:
        can_see = not self._blind and now - self._seen_until(now) < _BLIND_S
        # Two windows never overlap.
        has_room = len(self._triggers) < MAX_PARTS and (self.by_number or now >= self._free_at)
        return self._armed and can_see and has_room and self._pairing.is_sure and self._model_number in self.models

    def _trigger(self, part_number: int, now: float) -> None:
        repeats = self._clear_leftovers(part_number, now)
        self._taken = self._is_ready(now)
        self._missed = not self._taken
        timing, model = self._timing, self.models.get(self._model_number)
        opens = now + timing.delay_ms / 1000
        closes = opens + timing.window_ms / 1000
        due = closes + timing.timeout_ms / 1000
        trigger = Trigger(part_number, self._model_number, model, now, opens, closes, due, self._taken)
        trigger.veto, trigger.may_pass = _REPEATED if repeats else None, part_number != self._barred_number
        self._pairing.expect(trigger)
        self._recent.append(trigger)
        self._free_at = now + timing.window_ms / 1000
        if self._taken:
            self._triggers.append(trigger)
        else:
            self._misses += 1
            failure = Failure(GatewayCause.MISSED_TRIGGER, "its trigger came while the gateway was not ready")
            _log.warning("Part %d: %s", part_number, failure.reason)
            trigger.final = True
            self._end(trigger, failure, now)

    def _clear_leftovers(self, number: int, now: float) -> bool:
        """A PLC that has restarted would take an old result for the new part's. Returns whether that must be a fault.

        Modbus does not show a restart, but the part numbers do: they repeat, or begin again.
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
        unshown_fault = f". It would have been fault {trigger.fault:d}" if trigger.failure else ""
        trigger.final = True
        self._end(trigger, Failure(GatewayCause.NOT_SHOWN, reason + unshown_fault), now)

    def _end(self, trigger: Trigger, failure: Failure | None, now: float) -> None:
        if not trigger.ticket.has_ended:
            trigger.ticket.has_ended = True
            self._on_ending(Ending(trigger, failure, now))


def _settle(trigger: Trigger, now: float, *, is_decided: bool) -> None:
    is_complete = is_decided and (trigger.concluded or trigger.doubt or not trigger.has_scan)
    # Without a window, a trigger that has no scan is decided by the first look after it is due.
    if is_complete or now >= trigger.due + (0 if is_decided else _BLIND_S):
        trigger.final, trigger.failure = True, _failure(trigger, is_decided=is_decided)
        if trigger.failure:
            _log.warning("Part %d: fault %d, %s", trigger.part_number, trigger.fault, trigger.failure.reason)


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
