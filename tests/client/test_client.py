import signal
import socket
import threading

import numpy as np
import pytest

from flawline.scan import to_rgb
from flawline_client import Client, FlawlineError
from scenes import assert_same, eventually, strips_of, with_blot


@pytest.fixture
def nobody():
    """An address of ours on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.mark.slow
def test_every_form_of_the_same_pixels_gives_the_same_result(client, inspector, cracked):
    grey, wide = cracked.pixels, cracked.pixels.astype(np.uint16)
    expected = inspector.inspect(grey)
    for pixels, options in (
        (grey, {}),
        (to_rgb(grey), {}),
        (np.asfortranarray(grey), {}),
        (to_rgb(grey)[:, :, 1], {}),
        (wide << 2, {"bits": 10}),
        ((wide << 4).astype(">u2"), {"bits": 12}),
        (wide * 257, {"bits": 16}),
    ):
        assert_same(client.inspect(pixels, **options), expected)
    tinted = (to_rgb(grey) * np.array([1.0, 0.9, 0.2])).astype(np.uint8)
    assert_same(client.inspect(tinted[:, :, ::-1], bgr=True), inspector.inspect(tinted))


def test_a_frame_grabbers_buffer_may_be_reused(client, inspector, cracked):
    def grabber(buffer):
        for block in strips_of(cracked.pixels, 97):
            buffer[: len(block)] = block
            yield buffer[: len(block)]

    result = client.inspect_strips(grabber(np.empty((97, 1395), np.uint8)), "A17")
    assert_same(result, inspector.inspect(cracked.pixels))
    assert (result.part_id, result.mask.dtype, result.mask.shape) == ("A17", bool, (3335, 1395))


def test_bad_input_is_an_error_result_and_the_client_goes_on(client, good):
    results = [
        client.inspect(bad) for bad in (None, good / 2, good[0], good[:0], np.dstack([good] * 4), good.astype("u2"))
    ]
    results += [client.inspect_strips([]), client.inspect(good, "x" * 257), client.inspect(good, "\ud800")]
    assert {result.cause for result in results} == {"malformed_scan"}
    assert client.inspect(np.broadcast_to(np.uint8(0), (10**5, 10**5))).cause == "scan_size"
    assert client.inspect(good).verdict == "OK"


def test_the_cameras_own_exception_passes_through(client, good):
    def camera():
        yield good[:500]
        raise TimeoutError

    with pytest.raises(TimeoutError):
        client.inspect_strips(camera())
    assert client.inspect(good).verdict == "OK"


def test_no_server_is_an_error(nobody, good):
    with Client(nobody) as client:
        result = client.inspect(good, "A17")
        assert (result.part_id, result.cause) == ("A17", "connection")
        assert [section.result.cause for section in client.inspect_web([good])] == ["connection"]
        with pytest.raises(FlawlineError, match="cannot reach"):
            client.models()


def killed_midway(server, scan):
    yield scan[:1500]
    eventually(lambda: server.metric("flawline_queue_parts") == 1)
    server.process.kill()
    server.process.wait()
    yield scan[1500:]


@pytest.mark.slow
def test_kill_9_costs_one_part_and_the_next_finds_the_restarted_server(serve, good):
    server = serve("demo")
    with Client(server.address, timeout_s=60) as client:
        result = client.inspect_strips(killed_midway(server, good), "lost")
        assert (result.part_id, result.cause) == ("lost", "connection")
        assert client.inspect(good).cause == "connection"
        serve("demo", "--listen", server.address)
        assert client.inspect(good).verdict == "OK"


@pytest.mark.slow
def test_with_a_second_server_kill_9_costs_no_part(serve, server, nobody, cracked):
    doomed = serve("demo")
    with Client(f"{nobody}, {doomed.address}, {server.address}", timeout_s=60) as client:
        assert client.inspect(cracked.pixels).verdict == "NOK"
        assert client.inspect_strips(killed_midway(doomed, cracked.pixels)).verdict == "NOK"


@pytest.mark.slow
def test_a_frozen_server_gives_no_late_ok_and_no_hang(serve, server, good):
    frozen = serve("demo")
    with Client(frozen.address, deadline_ms=1000, timeout_s=60) as client:
        client.models()
        frozen.process.send_signal(signal.SIGSTOP)
        threading.Timer(1.5, frozen.process.send_signal, [signal.SIGCONT]).start()
        assert client.inspect(good).cause == "deadline"
    with Client([frozen.address, server.address], timeout_s=2) as client:
        client.models()
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            assert "no answer" in client.inspect(good).error
            assert client.inspect(good).verdict == "OK"
        finally:
            frozen.process.send_signal(signal.SIGCONT)


def test_a_webs_defect_is_reported_while_the_web_still_runs(client, good):
    reported = threading.Event()

    def web():
        yield from strips_of(with_blot(good, 1000, 700)[0], 200)
        assert reported.wait(60)
        yield from strips_of(good[::-1], 200)

    sections = []
    for section in client.inspect_web(web(), "coil"):
        sections.append(section)
        if section.result.defects:
            reported.set()
    assert sum(section.lines for section in sections) == 2 * len(good)
    [defect] = [defect for section in sections for defect in section.result.defects]
    assert defect.y == pytest.approx(986, abs=2)


def test_a_web_with_a_wrong_strip_ends_in_an_error(client, good):
    *_, last = client.inspect_web([good, good[:, :1390]])
    assert (last.lines, last.result.cause) == (0, "malformed_scan")
