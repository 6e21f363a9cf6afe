"""Faults against the real process."""

import signal
import threading
from collections import Counter
from contextlib import closing

import grpc
import pytest
from grpc_health.v1 import health_pb2

from flawline_client import Client
from flawline_server.admission import MAX_PARTS_A_CONNECTION
from flawline_server.journal import Journal, Query
from messages import Stream, strips
from scenes import eventually


def test_one_failure_is_one_error_and_a_broken_engine_ends_the_process(faulty, serve, control, good):
    server = faulty()
    with Stream(server.address) as stream:
        for order in ("nan once", "crash once", "fail once"):
            control.write_text(order)
            assert stream.send(strips(good, order, 4000)).receive().cause == "engine_failure"
            assert stream.send(strips(good, "next")).receive().verdict == "OK"
        control.write_text("fail")
        assert stream.send(strips(good, "broken")).receive().cause == "engine_failure"
        eventually(lambda: stream.health() == health_pb2.HealthCheckResponse.NOT_SERVING)
    assert server.process.wait(60) == 3
    assert "the engine is broken" in serve.log.read_text()


def test_a_hung_engine_misses_the_deadline_and_ends_the_process(faulty, serve, control, good):
    server = faulty(patient=False)
    control.write_text("hang")
    with Stream(server.address) as stream:
        result = stream.send(strips(good, "hung")).receive()
        assert (result.verdict, result.cause, result.deadline_ms) == ("ERROR", "deadline", 500)
        eventually(lambda: stream.health() == health_pb2.HealthCheckResponse.NOT_SERVING)
    assert server.process.wait(60) == 3
    assert "hung" in serve.log.read_text()
    with closing(Journal(server.journal)) as journal:
        assert [entry.record.cause for entry in journal.find(Query())] == ["deadline"]


def test_a_deadline_that_cannot_be_met_is_announced_and_no_late_ok_is_given(serve, good):
    server = serve("demo", "--deadline-ms", 1)
    assert "raise --deadline-ms" in serve.log.read_text()
    with Stream(server.address) as stream, Client(server.address, deadline_ms=60_000) as patient:
        assert stream.send(strips(good, "late", 4000)).receive().cause == "deadline"
        assert patient.inspect(good).verdict == "OK"


def test_a_part_whose_strips_stop_gets_one_error_and_its_rest_earns_no_other(serve, good):
    server, messages = serve("demo", "--strip-timeout-ms", 200), strips(good, "stalled")
    with Stream(server.address) as stream:
        result = stream.send(messages[:2]).receive()
        assert (result.part_id, result.cause) == ("stalled", "incomplete_scan")
        result = stream.send([*messages[2:], *strips(good, "next", 4000)]).receive()
        assert (result.part_id, result.verdict) == ("next", "OK")


def test_overload_is_refused_at_once_and_a_flood_does_not_starve_another_line(faulty, control, good):
    server, order = faulty(), []
    control.write_text("hang")
    with Stream(server.address) as first, Stream(server.address) as line:
        flood = [first, *(first.another() for _ in range(59))]
        for number, stream in enumerate(flood):
            stream.send(strips(good, f"flood-{number}", 4000))
        # All this happens while the engine stands still.
        eventually(lambda: server.metric("flawline_errors_total", cause="overloaded") == 60 - MAX_PARTS_A_CONNECTION)
        assert first.health() == health_pb2.HealthCheckResponse.SERVING
        line.send(strips(good, "line", 4000))
        eventually(lambda: server.metric("flawline_queue_parts") == MAX_PARTS_A_CONNECTION + 1)
        control.unlink()
        assert line.receive().verdict == "OK"
        results = [stream.receive() for stream in flood]
    assert [result.part_id for result in results] == [f"flood-{number}" for number in range(60)]
    assert Counter(r.cause or r.verdict for r in results) == {"OK": MAX_PARTS_A_CONNECTION, "overloaded": 36}
    server.process.terminate()
    server.process.wait(60)
    with closing(Journal(server.journal)) as journal:
        order = [entry.record.part_id for entry in journal.find(Query(verdict="OK"))]
    assert order.index("line") == 1


def test_ten_times_the_load_gives_every_part_one_answer_and_no_false_ok(serve, cracked):
    server, results = serve("demo", patient=False), []

    def line(number):
        with Client(server.address, timeout_s=60) as client:
            results.extend([client.inspect(cracked.pixels, f"{number}-{part}") for part in range(3)])

    threads = [threading.Thread(target=line, args=[number]) for number in range(80)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len({result.part_id for result in results}) == 240
    outcomes = {result.cause or result.verdict for result in results}
    assert outcomes <= {"NOK", "overloaded", "deadline", "incomplete_scan", "connection"}
    eventually(lambda: server.metric("flawline_queue_parts") == 0)
    with Client(server.address, deadline_ms=60_000) as client:
        assert client.inspect(cracked.pixels).verdict == "NOK"


def test_sigterm_finishes_the_part_in_hand_and_journals_it(serve, good):
    server, messages = serve("demo"), strips(good, "in hand")
    with Stream(server.address) as stream, Stream(server.address) as idle:
        assert idle.send(strips(good, "before")).receive().verdict == "OK"
        stream.send(messages[:2])
        eventually(lambda: server.metric("flawline_queue_parts") == 1)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(grpc.RpcError, match="stopping"):
            idle.receive()
        assert stream.send(messages[2:]).receive().verdict == "OK"
        assert server.process.wait(30) == 0
    with closing(Journal(server.journal)) as journal:
        assert [entry.record.part_id for entry in journal.find(Query())] == ["before", "in hand"]
