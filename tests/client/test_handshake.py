"""The handshake on a clock of the test's own. It starts at 0, and is in step from 2 s on."""

import heapq
import itertools
from dataclasses import dataclass, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flawline.errors import Cause, PartError
from flawline.metadata import Extent, Geometry
from flawline.result import ModelInfo, Result, Verdict
from flawline_client.gateway.handshake import MAX_PARTS, Handshake
from flawline_client.gateway.signals import Command, FaultCode, ShownResult
from flawline_client.gateway.trigger import Timing

OK, NOK = Result("", Verdict.OK, score=0.25), Result("", Verdict.NOK, score=0.75)
SIZE = Extent(100, 100, 100)
MODEL = ModelInfo("demo", "", "", "", "", "", 0.5, Geometry(SIZE, SIZE, False, None), None, True)


class Cell:
    def __init__(self, timing=None, by_number=False, now=0):
        self.endings = []
        self.handshake = Handshake(timing or Timing(), now, self.endings.append, by_number=by_number)
        self.handshake.models = {1: MODEL, 2: replace(MODEL, demo=False)}
        self.write(now)

    def write(self, now, model_number=1, **signals):
        self.handshake.command(Command(model_number=model_number, **signals), now)

    def peek(self, now):
        return self.handshake.status(now, read_by_plc=False)

    def trigger(self, part, now):
        self.write(now, trigger=True, part_number=part)
        taken = self.peek(now).trigger_taken
        self.write(now)
        return taken

    def scan(self, now, result=OK, earliest=None, part=None):
        if trigger := self.handshake.claim(earliest or now, now, part):
            self.handshake.conclude(trigger, result, now)

    def part(self, part, now, result=OK):
        assert self.trigger(part, now)
        self.scan(now + 0.1, result, part=part)

    def take(self, now):
        """The part, its verdict and its fault code."""
        result = self.handshake.status(now).result
        if not result.valid:
            assert result == ShownResult()
            return None
        self.write(now, acknowledge=True)
        assert self.handshake.status(now).result == ShownResult()
        self.write(now)
        return result.part_number, result.verdict, result.fault_code

    def causes(self):
        return [(ending.trigger.part_number, ending.failure and ending.failure.cause) for ending in self.endings]


@pytest.fixture
def cell():
    return Cell()


def passed(part):
    return part, Verdict.OK, FaultCode.NONE


def faulted(part, fault):
    return part, Verdict.ERROR, fault


def test_a_pass_waits_for_its_window_and_a_second_scan_voids_it(cell):
    cell.part(70_000, 3)
    assert cell.take(3.3) is None
    assert cell.take(3.41) == passed(70_000)
    cell.part(2, 4)
    cell.scan(4.39)
    assert cell.take(4.41) == faulted(2, FaultCode.AMBIGUOUS_SCAN)


def test_no_scan_an_unsure_time_and_a_late_result_are_faults(cell):
    cell.trigger(2, 3)
    cell.scan(3.45)
    cell.trigger(3, 10)
    cell.scan(10.1, earliest=9.9)
    cell.trigger(4, 20)
    cell.handshake.conclude(cell.handshake.claim(20.1, 20.1), OK, 21.5)
    faults = FaultCode.NO_SCAN, FaultCode.AMBIGUOUS_SCAN, FaultCode.TIMEOUT
    assert [cell.take(30) for _ in faults] == [faulted(part, fault) for part, fault in enumerate(faults, 2)]


@pytest.mark.parametrize("cause", Cause)
def test_every_error_is_a_fault_with_a_code_of_its_own(cell, cause):
    cell.part(1, 3, Result.failed("", PartError(cause, "why")))
    assert cell.take(4) == faulted(1, FaultCode[cause.name])


def test_a_trigger_is_missed_when_the_buffer_is_full_until_a_reset(cell):
    for part in range(1, MAX_PARTS + 1):
        cell.part(part, 2 + part)
    assert not cell.trigger(9, 11)
    full = cell.handshake.status(20)
    assert (full.ready, full.missed_trigger) == (False, True)
    assert (full.unacknowledged_parts, full.missed_trigger_count) == (8, 1)
    cell.write(20, reset=True)
    cleared = cell.handshake.status(20)
    assert (cleared.ready, cleared.missed_trigger, cleared.result.valid) == (True, False, False)
    assert cell.causes() == [(9, "missed_trigger"), (1, None), *((part, "not_shown") for part in range(2, 9))]


def test_a_trigger_that_was_high_before_the_start_does_not_count():
    handshake = Handshake(Timing(), 0, pytest.fail)
    handshake.models = {1: MODEL}
    handshake.command(Command(trigger=True, model_number=1, part_number=7), 3)
    status = handshake.status(3)
    assert (status.ready, status.busy, status.trigger_taken) == (False, False, False)


@pytest.mark.parametrize(("may_have_restarted", "parts"), [(False, 1), (True, 2)])
def test_a_trigger_that_stays_high_counts_again_only_after_a_restart(cell, may_have_restarted, parts):
    cell.write(3, trigger=True, part_number=41)
    again = Command(trigger=True, model_number=1, part_number=42)
    cell.scan(3.1)
    cell.handshake.command(again, 4, may_have_restarted=may_have_restarted)
    assert cell.peek(4).unacknowledged_parts == parts


def test_a_verdict_shows_its_score_and_defects_and_a_fault_hides_them(cell):
    cell.part(70_000, 3, replace(NOK, defect_count=4))
    numbers = {"part_number": 70_000, "model_number": 1}
    assert cell.peek(4).result == ShownResult(verdict=Verdict.NOK, score=0.75, defect_count=4, **numbers)
    cell.handshake.plc_was_away()
    assert cell.peek(4).result == ShownResult(verdict=Verdict.ERROR, fault_code=FaultCode.PLC_RESTART, **numbers)


def test_the_model_number_decides_ready_and_demo(cell):
    seen = []
    for model in (1, 2, 3):
        cell.write(3, model_number=model)
        status = cell.handshake.status(3)
        seen.append((status.ready, status.demo))
    assert seen == [(True, True), (True, False), (False, False)]


def test_a_pass_waits_until_the_folder_has_been_seen_to_the_windows_end(cell):
    cell.handshake.looked(3)
    cell.part(1, 3)
    cell.handshake.looked(3.3)
    assert cell.take(3.5) is None
    cell.scan(3.39)
    cell.handshake.looked(3.5)
    assert cell.take(3.5) == faulted(1, FaultCode.AMBIGUOUS_SCAN)


def test_a_folder_that_hangs_drops_ready_and_passes_nothing(cell):
    cell.handshake.looked(3)
    cell.part(1, 3)
    assert not cell.peek(4.1).ready
    assert cell.take(6) == faulted(1, FaultCode.TIMEOUT)


def test_a_pass_that_was_acknowledged_unread_or_left_at_the_stop_ends_as_not_shown(cell):
    cell.part(2, 3)
    cell.part(3, 4)
    cell.write(4.2, acknowledge=True)
    cell.handshake.close(5)
    assert cell.causes() == [(2, "not_shown"), (3, "not_shown")]


@pytest.mark.parametrize("old_numbers", [[1], [41], [1, 2, 3], [0, 1]])
@pytest.mark.parametrize("by_number", [False, True])
def test_a_restarted_plc_never_reads_an_old_pass(old_numbers, by_number):
    cell = Cell(by_number=by_number)
    for index, number in enumerate(old_numbers):
        cell.part(number, 3 + index)
    cell.part(1, 10, NOK)
    assert [cell.take(11), cell.take(11)] == [(1, Verdict.NOK, FaultCode.NONE), None]
    cell.part(2, 11)
    assert cell.take(12) == passed(2)
    assert [cause for _, cause in cell.causes()] == [*["not_shown"] * len(old_numbers), None, None]


def test_an_old_pass_also_goes_when_the_restarted_plcs_trigger_is_missed(cell):
    cell.part(1, 3)
    cell.handshake.models = {}
    assert not cell.trigger(1, 10)
    assert cell.take(11) is None


def test_a_restart_before_the_result_is_ready_faults_both_parts(cell):
    cell.trigger(1, 3)
    old = cell.handshake.claim(3.1, 3.1)
    cell.part(1, 3.5, NOK)
    cell.handshake.conclude(old, OK, 3.7)
    assert [cell.take(4), cell.take(4)] == [faulted(1, FaultCode.PLC_RESTART)] * 2


@pytest.mark.parametrize("history", [0, 1, 5])
def test_a_plc_with_one_number_for_all_parts_never_falls_a_pass_behind(cell, history):
    """It takes one result for each trigger, in order, but from one part on it is late with that."""
    for index in range(history):
        cell.part(7, 3 + index)
        assert cell.take(3.5 + index) == passed(7)
    cell.part(7, 10, NOK)
    for index in range(4):
        cell.part(7, 11 + index)
        assert cell.take(11.5 + index) == faulted(7, FaultCode.PLC_RESTART)
    cell.write(20, reset=True)
    cell.part(7, 21)
    assert cell.take(22) == passed(7)


def test_a_counter_that_goes_round_while_results_wait_loses_none(cell):
    numbers = [*range(1, 6)] * 3
    taken = []
    for index, number in enumerate(numbers):
        cell.part(number, 3 + index)
        if index >= 2:
            taken.append(cell.take(3.5 + index))
    assert taken == [passed(number) for number in numbers[:-2]]


@dataclass
class Run:
    """Each part's scan has the part's number as its count of defects, so a result says whose it is."""

    shown: dict
    missed: set
    cell: Cell

    @property
    def passes(self):
        return {part for part, (verdict, _) in self.shown.items() if verdict is Verdict.OK}


def run_line(lags_ms, gaps_ms=(500,), plc="runs on", timing=None, by_number=False, start_ms=0, first_ms=3000):
    """One part for each lag, of which None loses the scan. The gateway starts at `start_ms`.

    Without Ready, the PLC "runs on" and triggers, "skips" the trigger as the part goes by, or "waits".
    """
    cell = Cell(timing, by_number, start_ms / 1000)
    run, scans, gaps = Run({}, set(), cell), [], itertools.cycle(gaps_ms)
    part, next_ms, latest_scan_ms, triggered = 2, first_ms, 0, []
    for now_ms in itertools.count(0, 20):
        now, is_up, parts_left = now_ms / 1000, now_ms >= start_ms, part - 2 < len(lags_ms)
        while scans and scans[0][0] <= now_ms:
            scan_ms, number = heapq.heappop(scans)
            if is_up:
                cell.scan(scan_ms / 1000, replace(OK, defect_count=number), part=number if by_number else None)
        while is_up and (result := cell.handshake.status(now).result).valid:
            number, verdict, fault = cell.take(now)
            assert result.fault or result.defect_count == number, f"part {number} got part {result.defect_count}'s"
            run.shown[number] = verdict, fault
        is_ready = is_up and cell.peek(now).ready
        if parts_left and now_ms >= next_ms and (is_ready or plc != "waits"):
            if is_up and (is_ready or plc == "runs on"):
                triggered.append(part)
                if not cell.trigger(part, now):
                    run.missed.add(part)
            if (lag_ms := lags_ms[part - 2]) is not None:
                # A camera keeps its scans in order.
                latest_scan_ms = max(latest_scan_ms + 0.01, now_ms + lag_ms + 0.5)
                heapq.heappush(scans, (latest_scan_ms, part))
            part, next_ms = part + 1, now_ms + next(gaps)
        if not parts_left and not scans and now_ms > next_ms + 4000:
            break
        assert now_ms < 10**6, "the gateway never becomes ready"
    assert sorted([*run.shown, *run.missed]) == triggered
    assert sorted(number for number, _ in cell.causes()) == triggered
    assert {number for number, cause in cell.causes() if cause is None} == run.passes
    return run


PLCS = "runs on", "skips", "waits"


@pytest.mark.parametrize("plc", PLCS)
@pytest.mark.parametrize("on_time", [0, 5])
@pytest.mark.parametrize("lag_ms", [420, 520, 600, 1020, 1520, 2020])
def test_nothing_passes_while_the_scans_are_late(plc, on_time, lag_ms):
    run = run_line([100] * on_time + [lag_ms] * 30, plc=plc)
    assert run.passes == set(range(2, 2 + on_time))


@pytest.mark.parametrize("plc", PLCS)
@pytest.mark.parametrize("lag_ms", [2420, 2520, 3020, 5020, 7020])
def test_nor_when_they_are_later_than_the_pause_is_long(plc, lag_ms):
    assert run_line([100] + [lag_ms] * 30, plc=plc).passes == {2}


@pytest.mark.parametrize("plc", PLCS)
@pytest.mark.parametrize("lag_ms", [520, 1020])
@pytest.mark.parametrize("start_ms", [3200, 5000, 5400])
def test_a_gateway_that_starts_beside_a_late_camera_passes_nothing(plc, lag_ms, start_ms):
    assert run_line([lag_ms] * 20, plc=plc, start_ms=start_ms).passes == set()


def test_the_late_scan_of_a_missed_trigger_is_not_the_next_parts():
    run = run_line([100, 520, 100, 100], gaps_ms=(200, 500, 500, 500))
    assert 3 in run.missed
    assert not run.passes & {3, 4}


def test_a_running_line_recovers_when_the_scans_catch_up():
    run = run_line([100, 520, 520, 100, 100, 100, 100])
    assert run.passes == {2, 7, 8}
    assert run.shown[3] == (Verdict.ERROR, FaultCode.NO_SCAN)


@pytest.mark.parametrize(("plc", "gaps_ms"), [("waits", (500,)), ("runs on", (500, 3000, 500, 500, 500))])
def test_after_a_lost_scan_it_takes_a_pause_and_one_more_part(plc, gaps_ms):
    run = run_line([100, None, 100, 100, 100], gaps_ms, plc)
    assert run.passes == {2, 5, 6}
    assert run.shown[4] == (Verdict.ERROR, FaultCode.AMBIGUOUS_SCAN)


def test_a_dead_camera_on_a_line_that_runs_on_without_triggers_is_no_pause():
    assert run_line([100] + [None] * 9 + [520] * 20, plc="skips").passes == {2}


def test_nor_is_it_one_if_a_part_went_by_just_before_ready_returned():
    assert run_line([1000] * 3 + [600] * 9, (3000, 600, *[500] * 9), "skips").passes == set()


def test_without_a_pause_a_lost_scan_cannot_be_told_from_a_late_camera():
    assert run_line([100, None] + [100] * 20).passes == {2}


def test_neither_a_reset_nor_more_strays_end_the_doubt_after_a_stray(cell):
    cell.scan(3)
    cell.write(3.1, reset=True)
    cell.scan(4.5)
    assert (cell.peek(6.4).ready, cell.peek(6.4).out_of_step) == (False, True)
    cell.part(1, 6.6)
    assert cell.take(7.1) == passed(1)


on_time = st.integers(0, 398)
any_lag = st.none() | on_time | st.integers(399, 2350)
steady = st.tuples(any_lag, st.integers(1, 8)).map(lambda run: [run[0]] * run[1])
lags = st.lists(steady, min_size=1, max_size=6).map(lambda runs: list(itertools.chain(*runs)))
gaps = st.lists(st.sampled_from([500, 500, 500, 3000]) | st.integers(20, 900), min_size=1, max_size=8)


@pytest.mark.slow
@settings(max_examples=300)
@given(lags, gaps, st.sampled_from(PLCS), st.sampled_from([0, 440]), st.booleans(), st.sampled_from([0, 0, 3300, 4700]))
def test_no_result_ever_moves_to_another_part(lags_ms, gaps_ms, plc, delay_ms, by_number, start_ms):
    """Triggers come at any pace, and scans on time, cycles late or never. Then all is well, and parts must pass."""
    if plc == "skips":
        # Parts without a trigger leave no sign if they come faster than windows, or just after the gateway's start.
        gaps_ms = [max(gap_ms, 500) for gap_ms in gaps_ms]
        start_ms = 0
    calm = MAX_PARTS + 3
    lags_ms = [None if lag_ms is None else delay_ms + lag_ms for lag_ms in lags_ms] + [delay_ms + 100] * calm
    gaps_ms = [*itertools.islice(itertools.cycle(gaps_ms), len(lags_ms) - calm - 1), 8000, *[500] * calm]
    run = run_line(lags_ms, gaps_ms, plc, Timing(delay_ms), by_number, start_ms)
    assert {len(lags_ms) - 1, len(lags_ms), len(lags_ms) + 1} <= run.passes


@given(
    st.lists(on_time, min_size=1, max_size=20),
    st.lists(st.integers(420, 3000), min_size=1),
    st.sampled_from(PLCS),
    st.sampled_from([0, 440]),
)
def test_every_part_whose_scan_is_on_time_passes(lags_ms, gaps_ms, plc, delay_ms):
    run = run_line([delay_ms + lag_ms for lag_ms in lags_ms], gaps_ms, plc, Timing(delay_ms))
    assert run.passes == set(range(2, 2 + len(lags_ms)))


def test_by_number_late_and_lost_scans_cost_no_other_part_its_pass():
    run = run_line([520, 1020, None, 520, 100], by_number=True, first_ms=0)
    assert run.passes == {2, 3, 5, 6}
    assert run.shown[4] == (Verdict.ERROR, FaultCode.NO_SCAN)


def test_by_number_the_late_scan_of_an_earlier_part_with_that_number_does_not_pass():
    cell = Cell(by_number=True)
    cell.trigger(1, 1)
    assert cell.take(3) == faulted(1, FaultCode.NO_SCAN)
    for cycle in range(100):
        cell.part(1, 5 + cycle)
        assert cell.take(5.5 + cycle) == faulted(1, FaultCode.AMBIGUOUS_SCAN)
    cell.part(2, 110)
    assert cell.take(110.2) == passed(2)


def test_by_number_files_that_are_a_round_of_numbers_late_never_pass():
    cell = Cell(by_number=True)
    for cycle in range(400):
        now = 1 + cycle / 2
        cell.trigger(cycle % 4, now)
        if cycle >= 4:
            cell.scan(now + 0.1, part=cycle % 4)
        while outcome := cell.take(now + 0.4):
            assert outcome[1] == Verdict.ERROR
    cell.part(1, 240)
    assert cell.take(240.2) == passed(1)


def test_a_stray_while_no_scan_is_owed_costs_a_running_line_one_part(cell):
    cell.part(1, 3)
    cell.scan(3.45)
    assert cell.take(3.46) == passed(1)
    assert not cell.trigger(2, 3.5)
    cell.scan(3.6)
    cell.part(3, 4)
    assert cell.take(4.45) == passed(3)
