"""Results that wait for a gateway's report."""

import asyncio
from contextlib import closing

import grpc
import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from flawline import wire
from flawline.images import read_scan
from flawline.result import Result, Verdict
from flawline.v1 import inspection_pb2 as pb
from flawline_client.connection import Connection
from flawline_server.journal import recorder
from flawline_server.journal.recorder import Attempt, Recorder
from flawline_server.journal.store import Journal, Query
from flawline_server.journal.writer import JournalWriter
from flawline_server.metrics import Metrics

OK = Result("1", Verdict.OK, 0.1, 0.5, model="m")


def scan(level):
    return np.full((100, 100), level, np.uint8)


def told(ticket="t", attempt=1, cause=""):
    result = pb.Result(part_id="1", verdict=pb.VERDICT_ERROR, error="why") if cause else wire.encode_result(OK)
    return pb.Outcome(ticket=ticket, attempt=attempt, result=result, cause=cause)


@pytest.fixture
def registry():
    return CollectorRegistry()


@pytest.fixture
def run(tmp_path, registry):
    """Runs a server's life, and returns the journal's entries."""
    metrics = Metrics(registry)

    def run(life):
        async def main():
            with closing(Recorder(metrics, JournalWriter(tmp_path, 10**8, 1, metrics))) as running:
                await life(running)

        asyncio.run(main())
        with closing(Journal(tmp_path)) as journal:
            return list(journal.find(Query()))

    return run


async def report(running, *outcomes):
    while not await running.report(outcomes, {"m"}):
        pass


def test_only_the_attempt_that_counts_is_recorded_however_often_it_is_reported(run, registry):
    async def life(running):
        for number in (1, 3, 2):
            running.add(OK, "", scan(number), Attempt("t", number))
        await report(running, told(attempt=3), told(attempt=3))
        running.add(OK, "", scan(4), Attempt("t", 4))

    [entry] = run(life)
    assert (entry.record.verdict, read_scan(entry.scan)[0, 0]) == ("OK", 3)
    assert registry.get_sample_value("flawline_parts_total", {"model": "m", "line": "unnamed", "verdict": "OK"}) == 1
    assert run(lambda running: report(running, told(cause="timeout"))) == [entry]


@pytest.mark.parametrize(("limit", "value"), [("HOLD_S", 0), ("MAX_HELD", 0), ("MAX_HELD_BYTES", 9999)])
def test_a_result_that_cannot_be_held_is_an_error_until_its_report_comes(run, registry, monkeypatch, limit, value):
    monkeypatch.setattr(recorder, limit, value)

    async def life(running):
        running.add(OK, "", scan(7), Attempt("t", 1))
        await asyncio.sleep(0.01)
        assert registry.get_sample_value("flawline_parts_unconfirmed_total") == 1

    [entry] = run(life)
    assert (entry.record.verdict, entry.record.cause, entry.record.score) == ("ERROR", "unconfirmed", None)
    assert "The inspection said OK" in entry.record.error
    [corrected] = run(lambda running: report(running, told()))
    assert (corrected.id, corrected.record.verdict, corrected.record.cause) == (entry.id, "OK", None)
    assert read_scan(corrected.scan)[0, 0] == 7


def test_a_scan_that_turns_out_to_be_in_doubt_is_not_kept_as_the_parts(run):
    async def life(running):
        running.add(OK, "", scan(7), Attempt("t", 1))

    assert run(life)[0].scan
    [entry] = run(lambda running: report(running, told(attempt=0, cause="ambiguous_scan")))
    assert (entry.record.cause, entry.scan) == ("ambiguous_scan", None)


def test_a_report_cannot_invent_labels(run, registry):
    outcome = told(cause="invented")
    outcome.result.model = "invented"
    assert run(lambda running: report(running, outcome))[0].record.cause == "unspecified"
    assert "invented" not in str([sample.labels for family in registry.collect() for sample in family.samples])


@pytest.mark.parametrize(
    "outcomes",
    [
        [told(ticket="")],
        [told(ticket="t" * 257)],
        [told()] * 257,
        [pb.Outcome(ticket="t", result=pb.Result(verdict=pb.VERDICT_NOK, score=float("nan")))],
    ],
)
def test_a_bad_report_is_refused(server, outcomes):
    with closing(Connection(server.address, None)) as connection, pytest.raises(grpc.RpcError) as refusal:
        connection.stub.Report(pb.ReportRequest(outcomes=outcomes))
    assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT
