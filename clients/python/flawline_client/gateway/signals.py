"""What a PLC and the gateway tell each other, in any protocol. docs/gateway.md says what each signal means."""

from dataclasses import dataclass
from enum import IntEnum

from flawline.result import Verdict


class FaultCode(IntEnum):
    """From 10 on, the causes of an ERROR."""

    NONE = 0
    NO_SCAN = 1
    AMBIGUOUS_SCAN = 2
    TIMEOUT = 3
    PLC_RESTART = 4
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


@dataclass(frozen=True, kw_only=True)
class Command:
    """All that the PLC writes, as it stands now. Trigger, Acknowledge and Reset each act as they rise."""

    trigger: bool = False
    acknowledge: bool = False
    reset: bool = False
    model_number: int = 0
    part_number: int = 0


@dataclass(frozen=True, kw_only=True)
class ShownResult:
    """The oldest result that is not acknowledged. The defaults are what the PLC sees while there is none.

    ResultValid, Pass, Fail and Fault all follow from `verdict`, so that they cannot contradict each other.
    """

    verdict: Verdict | None = None
    fault_code: FaultCode = FaultCode.NONE
    part_number: int = 0
    model_number: int = 0
    score: float = 0.0
    defect_count: int = 0

    @property
    def valid(self) -> bool:
        return self.verdict is not None

    @property
    def passed(self) -> bool:
        return self.verdict is Verdict.OK

    @property
    def failed(self) -> bool:
        return self.verdict is Verdict.NOK

    @property
    def fault(self) -> bool:
        return self.verdict is Verdict.ERROR


@dataclass(frozen=True, kw_only=True)
class Status:
    """All that the PLC reads, at one moment."""

    ready: bool = False
    trigger_taken: bool = False
    busy: bool = False
    missed_trigger: bool = False
    heartbeat: bool = False
    demo: bool = False
    out_of_step: bool = False
    result: ShownResult = ShownResult()
    unacknowledged_parts: int = 0
    missed_trigger_count: int = 0
    stray_scan_count: int = 0
