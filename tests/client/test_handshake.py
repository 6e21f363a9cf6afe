from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawline.errors import Cause, PartError
from flawline.result import Result, Verdict
from flawline_client.gateway.handshake import MAX_PARTS, Control, Fault, Handshake, Status, Timing

OK = Result("", Verdict.OK, score=0.25)
VERDICTS = Status.PASS | Status.FAIL | Status.FAULT


class Cell:
    def __init__(self, info, timing=None):
        self.handshake = Handshake(timing or Timing())
        self.handshake.models = {1: info, 2: replace(info, demo=False)}
        self.write(0, 0)

    def write(self, control, now, part=0, model=1):
        self.handshake.command([control, model, *divmod(part, 65536)], now)

    def trigger(self, part, now):
        self.write(Control.TRIGGER, now, part)
        taken = bool(self.handshake.status(now)[0] & Status.TRIGGER_TAKEN)
        self.write(0, now)
        return taken

    def scan(self, now, result=OK, earliest=None):
        if trigger := self.handshake.claim(earliest or now, now):
            self.handshake.conclude(trigger, result, now)

    def take(self, now):
        """The part, its verdict bit and its fault."""
        status, fault, high, low, *_ = self.handshake.status(now)
        if not status & Status.RESULT_VALID:
            assert not status & VERDICTS
            return None
        self.write(Control.ACKNOWLEDGE, now)
        assert not self.handshake.status(now)[0] & (Status.RESULT_VALID | VERDICTS)
        self.write(0, now)
        return high * 65536 + low, status & VERDICTS, fault


@pytest.fixture
def cell(inspector):
    return Cell(inspector.info)


def test_a_pass_waits_for_its_window_and_a_second_scan_voids_it(cell):
    cell.trigger(70_000, 1)
    cell.scan(1.1)
    assert cell.take(1.3) is None
    assert cell.take(1.41) == (70_000, Status.PASS, 0)
    cell.trigger(2, 2)
    cell.scan(2.1)
    cell.scan(2.39)
    assert cell.take(2.41) == (2, Status.FAULT, Fault.AMBIGUOUS_SCAN)


def test_no_scan_an_unsure_time_and_a_late_result_are_faults(cell):
    cell.scan(0.9)
    cell.trigger(1, 1)
    cell.scan(1.45)
    cell.trigger(2, 2)
    cell.scan(2.1, earliest=1.9)
    cell.trigger(3, 3)
    cell.handshake.conclude(cell.handshake.claim(3.1, 3.1), OK, 4.5)
    faults = Fault.NO_SCAN, Fault.AMBIGUOUS_SCAN, Fault.TIMEOUT
    assert [cell.take(5) for _ in faults] == [(part, Status.FAULT, fault) for part, fault in enumerate(faults, 1)]


@pytest.mark.parametrize("cause", Cause)
def test_every_error_is_a_fault_with_a_code_of_its_own(cell, cause):
    cell.trigger(1, 1)
    cell.scan(1.1, Result.failed("", PartError(cause, "why")))
    assert cell.take(2) == (1, Status.FAULT, Fault[cause.name])


def test_a_trigger_is_missed_when_the_buffer_is_full_until_a_reset(cell):
    assert [cell.trigger(part, part) for part in range(1, MAX_PARTS + 2)] == [True] * MAX_PARTS + [False]
    assert cell.handshake.status(20)[0] & (Status.READY | Status.MISSED_TRIGGER) == Status.MISSED_TRIGGER
    cell.write(Control.RESET, 20)
    assert cell.handshake.status(20)[0] & (Status.READY | Status.MISSED_TRIGGER | Status.RESULT_VALID) == Status.READY


def test_a_trigger_that_was_high_before_the_start_does_not_count(inspector):
    handshake = Handshake(Timing())
    handshake.models = {1: inspector.info}
    handshake.command([Control.TRIGGER, 1, 0, 7], 1)
    assert not handshake.status(1)[0] & (Status.READY | Status.BUSY | Status.TRIGGER_TAKEN)


def test_the_model_number_decides_ready_and_demo(cell):
    seen = []
    for model in (1, 2, 3):
        cell.write(0, 1, model=model)
        seen.append(cell.handshake.status(1)[0] & (Status.READY | Status.DEMO))
    assert seen == [Status.READY | Status.DEMO, Status.READY, 0]


parts = st.tuples(st.integers(1, 900), st.none() | st.integers(0, 398), st.booleans())


@given(st.lists(parts, min_size=2, max_size=20), st.sampled_from([0, 450]))
def test_no_result_ever_moves_to_another_part(inspector, parts, delay_ms):
    """Triggers come at any pace. Each part's scan comes in its own window, or never."""
    cell, events, now = Cell(inspector.info, Timing(delay_ms)), [], 0
    for number, (gap_ms, scan_ms, _) in enumerate(parts):
        events.append((now := now + gap_ms, "trigger", number))
        events += [] if scan_ms is None else [(now + delay_ms + scan_ms + 0.5, "scan", number)]
    for time_ms, kind, number in [*sorted(events), (now + 9999, "end", 0)]:
        if kind == "trigger":
            cell.trigger(number, time_ms / 1000)
        elif kind == "scan":
            cell.scan(time_ms / 1000, replace(OK, verdict=Verdict.OK if parts[number][2] else Verdict.NOK))
        while outcome := cell.take(time_ms / 1000):
            _, scan_ms, good = parts[outcome[0]]
            assert outcome[1] == Status.FAULT or (scan_ms is not None and (outcome[1] == Status.PASS) == good)
