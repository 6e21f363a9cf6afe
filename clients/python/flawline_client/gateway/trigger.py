"""One trigger of the PLC, and how it ended. Times are in seconds."""

from dataclasses import dataclass, field

from flawline.errors import Cause, FlawlineError
from flawline.result import ModelInfo, Result
from flawline.wire import GatewayCause
from flawline_client.client import Ticket
from flawline_client.gateway.signals import FaultCode

_LEAST_SETTLE_MS = 2000


@dataclass(frozen=True)
class Timing:
    """A trigger's window opens after `delay_ms` and lasts `window_ms`. Its result is due `timeout_ms` after that.

    A pause of `settle_ms` shows that no scan is still on its way. By default it is twice the delay and the window
    together, and at least 2 s.
    """

    delay_ms: float = 0
    window_ms: float = 400
    timeout_ms: float = 1000
    settle_ms: float | None = None

    def __post_init__(self) -> None:
        if not (self.delay_ms >= 0 and self.window_ms > 0 and self.timeout_ms > 0 and self.settle_s > 0):
            raise FlawlineError(f"expected a delay of zero or more, and the other times above zero: got {self}")

    @property
    def settle_s(self) -> float:
        default_ms = max(_LEAST_SETTLE_MS, 2 * (self.delay_ms + self.window_ms))
        return (default_ms if self.settle_ms is None else self.settle_ms) / 1000


@dataclass(frozen=True)
class Failure:
    """Why the PLC gets no verdict for a part."""

    cause: Cause | GatewayCause
    reason: str


@dataclass(eq=False)
class Trigger:
    """One part on its way through the gateway. Its window `opens` and `closes`, and then its result is `due`."""

    part_number: int
    model_number: int
    model: ModelInfo | None
    came: float
    opens: float
    closes: float
    due: float
    taken: bool
    """False if it came without Ready, and so was missed."""
    ticket: Ticket = field(default_factory=Ticket)
    has_scan: bool = False
    doubt: str | None = None
    """Why its scan is not known to be its own."""
    veto: Failure | None = None
    """What is shown in place of a verdict."""
    may_pass: bool = True
    """If not, it can still be shown as failed."""
    result: Result | None = None
    concluded: bool = False
    """Until then, `result` is that of a file that may still change. Only an ERROR is shown as it stands."""
    final: bool = False
    """Nothing more is waited for."""
    failure: Failure | None = None
    """Once it is final, None means that the PLC is shown the result's verdict."""
    was_read: bool = False
    """Whether the PLC has read its result as that stands now."""

    @property
    def fault_code(self) -> FaultCode:
        return FaultCode[self.failure.cause.name] if self.failure else FaultCode.NONE

    def withhold(self, failure: Failure) -> None:
        """Even a verdict that is already waiting for the PLC."""
        self.veto = self.veto or failure
        if self.final and not self.failure:
            self.failure, self.was_read = failure, False


@dataclass(frozen=True)
class Ending:
    """What the PLC has learnt of a trigger. There is exactly one for each."""

    trigger: Trigger
    failure: Failure | None
    time: float
