"""Which scan belongs to which trigger, and what the PLC is shown. It does no I/O: times are passed in, in seconds."""

import logging
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, IntFlag, auto

from flawline.errors import FlawlineError
from flawline.result import ModelInfo, Result, Verdict

MAX_PARTS = 8
"""Between their trigger and the acknowledgement of their result."""
COMMAND_WORDS, STATUS_WORDS = 4, 10
_WORD = 2**16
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


class Fault(IntEnum):
    """From 10 on, the causes of an ERROR."""

    NONE = 0
    NO_SCAN = 1
    AMBIGUOUS_SCAN = 2
    TIMEOUT = 3
    UNSPECIFIED = 10
    MALFORMED_SCAN = 11
    INCOMPLETE_SCAN = 12
    SCAN_SIZE = 13
    IMPLAUSIBLE_SCAN = 14
    UNKNOWN_MODEL = 15
    OVERLOADED = 16
    ENGINE_FAILURE = 17
    DEADLINE = 18
    UNREADABLE_FILE = 19
    CONNECTION = 20
    STALE_SCAN = 21


@dataclass(frozen=True)
class Timing:
    """A trigger's window opens after `delay_ms` and lasts `window_ms`. Its result is due `timeout_ms` after that."""

    delay_ms: float = 0
    window_ms: float = 400
    timeout_ms: float = 1000

    def __post_init__(self) -> None:
        if not (self.delay_ms >= 0 and self.window_ms > 0 and self.timeout_ms > 0):
            raise FlawlineError(f"expected a delay of zero or more, and a window and a timeout above zero: got {self}")


@dataclass(eq=False)
class Trigger:
    part_number: int
    model_number: int
    model: ModelInfo
    opens: float
    closes: float
    due: float
    has_scan: bool = False
    ambiguous: bool = False
    result: Result | None = None
    fault: Fault | None = None
    """Set once, when the outcome is final."""


class Handshake:
    """Any thread may call."""

    def __init__(self, timing: Timing) -> None:
        self._timing, self._lock = timing, threading.Lock()
        self._triggers: deque[Trigger] = deque()
        # Bits that are high at the start are left over from before it, and must fall before they count.
        self._control, self._model_number = Control.TRIGGER | Control.ACKNOWLEDGE, 0
        self._armed = self._taken = self._missed = False
        self._misses = self._strays = 0
        self._free_at = 0.0
        self.models: Mapping[int, ModelInfo] = {}
        """Those that the server has now, by number."""

    def command(self, words: Sequence[int], now: float) -> None:
        """The PLC has written its words: control, model number, and the part number's high and low half."""
        with self._lock:
            control, self._model_number = Control(words[0] & 0b111), words[1]
            rising, self._control = control & ~self._control, control
            if Control.RESET in rising:
                self._triggers.clear()
                self._missed = False
            if Control.ACKNOWLEDGE in rising and self._triggers and self._triggers[0].fault is not None:
                self._triggers.popleft()
            if Control.TRIGGER not in control:
                self._armed, self._taken = True, False
            elif Control.TRIGGER in rising:
                self._trigger(words[2] * _WORD + words[3], now)

    def claim(self, earliest: float, latest: float) -> Trigger | None:
        """A scan appeared between these two times. Returns the trigger that owns it, if one does."""
        with self._lock:
            touched = [t for t in self._triggers if t.fault is None and earliest < t.closes and latest >= t.opens]
            for trigger in touched:
                trigger.ambiguous |= trigger.has_scan or earliest < trigger.opens or latest >= trigger.closes
                trigger.has_scan = True
            if touched and not touched[0].ambiguous:
                return touched[0]
            self._strays += 1
            return None

    def conclude(self, trigger: Trigger, result: Result, now: float) -> None:
        with self._lock:
            if trigger.fault is None and now < trigger.due:
                trigger.result = result

    def status(self, now: float) -> list[int]:
        with self._lock:
            for trigger in self._triggers:
                _settle(trigger, now)
            first = self._triggers[0] if self._triggers and Control.ACKNOWLEDGE not in self._control else None
            shown = first if first and first.fault is not None else None
            result = shown.result if shown and not shown.fault else None
            model = self.models.get(self._model_number)
            bits = {
                Status.READY: self._is_ready(now),
                Status.TRIGGER_TAKEN: self._taken,
                Status.BUSY: any(trigger.fault is None for trigger in self._triggers),
                Status.RESULT_VALID: shown is not None,
                Status.PASS: result is not None and result.verdict is Verdict.OK,
                Status.FAIL: result is not None and result.verdict is Verdict.NOK,
                Status.FAULT: shown is not None and result is None,
                Status.MISSED_TRIGGER: self._missed,
                Status.HEARTBEAT: int(now) % 2 == 1,
                Status.DEMO: bool(model and model.demo) or bool(shown and shown.model.demo),
            }
            words = [shown.fault or 0, *divmod(shown.part_number, _WORD), shown.model_number] if shown else [0] * 4
            words += [0, 0] if result is None else [round(10_000 * result.score), min(result.defect_count, _WORD - 1)]
            counts = [len(self._triggers), self._misses % _WORD, self._strays % _WORD]
            return [int(word) for word in (sum(bit for bit, on in bits.items() if on), *words, *counts)]

    def _is_ready(self, now: float) -> bool:
        """Two windows never overlap."""
        return (
            self._armed
            and now >= self._free_at
            and len(self._triggers) < MAX_PARTS
            and self._model_number in self.models
        )

    def _trigger(self, part_number: int, now: float) -> None:
        timing, model = self._timing, self.models.get(self._model_number)
        opens = now + timing.delay_ms / 1000
        closes = opens + timing.window_ms / 1000
        self._taken = self._is_ready(now)
        self._missed = not self._taken
        if self._taken and model:
            due = closes + timing.timeout_ms / 1000
            self._triggers.append(Trigger(part_number, self._model_number, model, opens, closes, due))
        else:
            _log.warning("Part %d: its trigger came while the gateway was not ready", part_number)
            self._misses += 1
            # Its scan may still come, and must not be taken for another part's.
            for trigger in self._triggers:
                trigger.ambiguous |= opens < trigger.closes and not trigger.has_scan
        self._free_at = now + timing.window_ms / 1000


def _settle(trigger: Trigger, now: float) -> None:
    """Even a finished result waits for its window to close, because a second scan would void it."""
    if trigger.fault is not None or now < trigger.closes:
        return
    if trigger.ambiguous:
        trigger.fault = Fault.AMBIGUOUS_SCAN
    elif not trigger.has_scan:
        trigger.fault = Fault.NO_SCAN
    elif trigger.result is not None:
        trigger.fault = Fault.NONE if trigger.result.cause is None else Fault[trigger.result.cause.name]
    elif now >= trigger.due:
        trigger.fault = Fault.TIMEOUT
    if trigger.fault:
        reason = None if trigger.result is None else trigger.result.error
        _log.warning("Part %d: fault %d, %s", trigger.part_number, trigger.fault, reason or trigger.fault.name.lower())
