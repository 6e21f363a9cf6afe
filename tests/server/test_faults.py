"""Faults against the real process."""

import signal
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import grpc
import pytest
from grpc_health.v1 import health_pb2

from flawline.atomic import write_atomically
from flawline_client import Client
from flawline_server.admission import MAX_PARTS, MAX_PARTS_A_CONNECTION
from flawline_server.journal.store import Journal, Query
from messages import Stream, strips
from scenes import eventually


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_deadline_that_cannot_be_met_is_announced_and_no_late_ok_is_given(serve, good):
    server = serve("demo", "--deadline-ms", 1)
    assert "raise --deadline-ms" in serve.log.read_text()
    with Stream(server.address) as stream, Client(server.address, deadline_ms=60_000) as patient:
        assert stream.send(strips(good, "late", 4000)).receive().cause == "deadline"
        assert patient.inspect(good).verdict == "OK"


@pytest.mark.slow
def test_a_part_whose_strips_stop_gets_one_error_and_its_rest_earns_no_other(serve, good):
    server, messages = serve("demo", "--strip-timeout-ms", 200), strips(good, "stalled")
    with Stream(server.address) as stream:
        result = stream.send(messages[:2]).receive()
        assert (result.part_id, result.cause) == ("stalled", "incomplete_scan")
        result = stream.send([*messages[2:], *strips(good, "next", 4000)]).receive()
        assert (result.part_id, result.verdict) == ("next", "OK")


@pytest.mark.slow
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


@pytest.mark.slow
def test_ten_times_the_load_gives_every_part_its_own_verdict_or_a_refusal(serve, good, cracked):
    server, results = serve("demo"), []

    def line(number):
        with Client(server.address, timeout_s=120, replay=True) as client:
            for part, (truth, scan) in enumerate([("NOK", cracked.pixels), ("OK", good), ("NOK", cracked.pixels)]):
                results.append(client.inspect(scan, f"{truth} {number}-{part}"))

    threads = [threading.Thread(target=line, args=[number]) for number in range(80)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len({result.part_id for result in results}) == 240
    judged = [result for result in results if result.cause != "overloaded"]
    assert all(result.verdict == result.part_id.split()[0] for result in judged)
    assert {result.verdict for result in judged} == {"OK", "NOK"}
    # A part is refused only while the server is full, and those that it then holds are judged.
    assert len(judged) >= MAX_PARTS
    eventually(lambda: server.metric("flawline_queue_parts") == 0)


def test_parts_in_hand_get_no_verdict_from_an_engine_that_turns_out_broken(faulty, control, good):
    server = faulty()
    with Stream(server.address) as first, Stream(server.address) as waiting, Stream(server.address) as arriving:
        web = Stream(server.address, web=True).send(strips(good[:100], "coil"))
        arriving.send(strips(good, "arriving")[:1])
        control.write_text("hang")
        first.send(strips(good, "fails", 4000))
        eventually(lambda: server.metric("flawline_queue_parts") == 3)
        waiting.send(strips(good, "waiting", 4000))
        eventually(lambda: server.metric("flawline_queue_parts") == 4)
        write_atomically(control, b"blind")
        results = [first.receive(), waiting.receive()]
        results.append(arriving.send(strips(good, "arriving")[1:]).receive())
        with web:
            results.append(web.send(strips(good, "coil", 100)[1:20]).receive())
    assert [result.cause for result in results] == ["engine_failure"] * 4
    assert server.process.wait(60) == 3


@pytest.mark.slow
@pytest.mark.parametrize("order", ["blind", "crash"])
def test_a_failure_in_an_early_tile_counts_though_its_part_never_ends(faulty, serve, control, good, cracked, order):
    server, messages = faulty(), strips(good, "open")
    with Stream(server.address) as arriving, Stream(server.address) as other:
        control.write_text(order)
        arriving.send(messages[:1])
        eventually(lambda: server.metric("flawline_queue_parts") == 1)
        # Strips that come in a burst are not cut into tiles.
        time.sleep(0.05)
        arriving.send(messages[1 : len(messages) // 2])
        eventually(lambda: "The engine of demo failed" in serve.log.read_text())
        assert other.send(strips(cracked.pixels, "cracked", 4000)).receive().cause == "engine_failure"
    assert server.process.wait(60) == 3


@pytest.mark.slow
def test_a_failure_counts_though_its_part_was_answered_as_late(faulty, control, good, cracked):
    server = faulty()
    control.write_text("hang")
    with Client(server.address, deadline_ms=100, timeout_s=60) as hasty, Stream(server.address) as other:
        assert hasty.inspect(good).cause == "deadline"
        eventually(control.with_suffix(".hung").exists)
        other.send(strips(cracked.pixels, "cracked", 4000))
        eventually(lambda: server.metric("flawline_queue_parts") == 1)
        write_atomically(control, b"blind")
        assert other.receive().cause == "engine_failure"
    assert server.process.wait(60) == 3


@pytest.mark.slow
@pytest.mark.parametrize(("resumes", "status", "cause"), [(True, 0, None), (False, 3, "engine_failure")])
def test_parts_whose_clients_have_gone_are_journalled_before_the_server_ends(
    faulty, control, good, resumes, status, cause
):
    server = faulty("--deadline-ms", 1000)
    control.write_text("hang")
    with Stream(server.address) as first, first.another() as second:
        for stream in (first, second):
            messages = strips(good, "", 4000)
            messages[0].deadline_ms = 600_000
            stream.send(messages)
        eventually(lambda: server.metric("flawline_queue_parts") == 2)
    server.process.terminate()
    if resumes:
        time.sleep(1.5)
        control.unlink()
    assert server.process.wait(60) == status
    with closing(Journal(server.journal)) as journal:
        assert [entry.record.cause for entry in journal.find(Query())] == [cause] * 2


@pytest.mark.slow
@pytest.mark.parametrize("where", ["decoding", "encoding", "naming"])
def test_a_fault_of_the_servers_own_is_one_error(faulty, control, cracked, where):
    server = faulty()
    control.write_text(f"{where}: crash")
    with Stream(server.address) as stream:
        result = stream.send(strips(cracked.pixels, "hit")).receive()
        assert (result.part_id, result.cause) == ("hit", "engine_failure")
        control.unlink()
        assert stream.send(strips(cracked.pixels, "next")).receive().verdict == "NOK"
    eventually(lambda: server.metric("flawline_parts_total") == 2)
    assert server.metric("flawline_queue_parts") == 0


def test_interleaved_parts_get_one_result_each(server, good):
    a, b, c = (strips(good, name) for name in "ABC")
    with Stream(server.address) as stream:
        stream.send(strip for turn in zip(a, b, c, strict=True) for strip in turn).send(strips(good, "A"))
        results = [stream.receive() for _ in range(4)]
    expected = [("A", "incomplete_scan"), ("B", "incomplete_scan"), ("C", "OK"), ("A", "OK")]
    assert [(result.part_id, result.cause or result.verdict) for result in results] == expected


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 3300])
def test_parts_that_drip_give_their_places_to_a_line(serve, good, rows):
    server = serve("demo")
    with ExitStack() as stack, Client(server.address, timeout_s=60) as client:
        drips = [stack.enter_context(Stream(server.address)) for _ in range(MAX_PARTS)]
        for number, drip in enumerate(drips, 1):
            drip.send(strips(good, "drip", rows)[:1])
            eventually(lambda: server.metric("flawline_queue_parts") == number)  # noqa: B023
        eventually(lambda: client.inspect(good).verdict == "OK")
        assert drips[0].send(strips(good, "drip", rows)[1:2]).receive().cause == "overloaded"


@pytest.mark.slow
def test_idle_webs_keep_no_part_and_no_running_web_out(serve, good):
    server = serve("demo")
    with ExitStack() as stack, Client(server.address, timeout_s=60) as client:
        webs = [stack.enter_context(Stream(server.address, web=True)) for _ in range(MAX_PARTS)]
        for number, web in enumerate(webs, 1):
            web.send(strips(good[:8], "idle"))
            eventually(lambda: server.metric("flawline_queue_parts") == number)  # noqa: B023
        assert client.inspect(good).verdict == "OK"
        eventually(lambda: {section.result.verdict for section in client.inspect_web([good])} == {"OK"})
        assert "lost its place" in webs[0].receive().error


@pytest.mark.slow
def test_the_port_stays_shut_until_the_engines_are_ready(faulty, control):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    control.write_text("hang")
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(faulty, "--listen", "{}:{}".format(*address))
        eventually(control.with_suffix(".hung").exists)
        try:
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(address)
        finally:
            control.unlink()
        starting.result()
    socket.create_connection(address).close()


@pytest.mark.slow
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
