"""Old pixels are not this part's."""

import uuid

import numpy as np
import pytest

from flawline.images import write_image
from flawline_client import Client
from flawline_engine.capture.recent import REMEMBERED_ROWS, RecentRows, Sender
from flawline_synth.capture_faults import changed
from messages import Stream, strips
from scenes import fresh, strips_of


@pytest.fixture
def line(server):
    with Client(server.address, line=uuid.uuid4().hex, timeout_s=60) as client:
        yield client


def outcome(result):
    return result.cause or result.verdict


def test_a_frame_sent_again_under_a_new_id_is_stale_and_a_retry_is_not(line, good):
    results = [line.inspect(good, part_id) for part_id in ("A", "A", "B", "B", "A", None)]
    assert [outcome(result) for result in results] == ["OK", "OK", "stale_scan", "stale_scan", "OK", "stale_scan"]
    assert "the scan is old: part 'A' had the same pixels" in results[2].error


@pytest.mark.parametrize(
    ("rows", "taken", "words"),
    [
        (np.s_[2000:], np.s_[2000:], "rows 2000 to 3334 are old"),
        (np.s_[700:716], np.s_[704:720], "rows 700 to 715 are old"),
        (1433, 1433, "row 1433 is old"),
    ],
)
def test_rows_from_anywhere_in_the_ring_of_buffers_are_stale(line, good, rows, taken, words):
    ring = [fresh(good) for _ in range(4)]
    assert [line.inspect(scan, f"part {number}").verdict for number, scan in enumerate(ring)] == ["OK"] * 4
    result = line.inspect(changed(fresh(good), rows, ring[1][taken]), "next")
    assert result.cause == "stale_scan"
    assert f"{words}: part 'part 1'" in result.error


def test_a_scan_that_is_partly_new_is_no_retry(line, good):
    partly_new = changed(good, np.s_[:60], fresh(good[:60]))
    assert [outcome(line.inspect(scan, "1")) for scan in (good, partly_new, partly_new)] == ["OK", *["stale_scan"] * 2]


def test_only_an_ok_is_overruled(line, cracked):
    assert [line.inspect(cracked.pixels, part_id).verdict for part_id in "AB"] == ["NOK", "NOK"]


def test_a_part_that_got_no_verdict_leaves_its_rows_behind_too(line, good):
    assert line.inspect(good[:1000], "short").cause == "scan_size"
    assert line.inspect(changed(fresh(good), np.s_[:1000], good[:1000]), "next").cause == "stale_scan"


def test_lines_are_apart_and_parts_with_no_line_are_one_line_on_any_connection(server, line, good):
    scan, outcomes = fresh(good), []
    for part_id in ("first", "second"):
        with Client(server.address, timeout_s=60) as client:
            outcomes.append(outcome(client.inspect(scan, part_id)))
    assert [*outcomes, outcome(line.inspect(scan, "third"))] == ["OK", "stale_scan", "OK"]


def test_a_try_out_a_replay_and_files_are_not_stale(server, flawline, good, tmp_path):
    scan = fresh(good)
    with Client(server.address, timeout_s=60) as plain, Client(server.address, timeout_s=60, replay=True) as replay:
        results = [plain.inspect(scan, "first"), plain.inspect(scan), plain.inspect(scan), replay.inspect(scan, "B")]
    with Stream(server.address) as stream:
        results.append(stream.send(strips(scan, "", replay=False)).receive())
    assert [result.verdict for result in results] == ["OK"] * 5
    for name in ("a.bmp", "b.bmp"):
        write_image(tmp_path / name, scan)
    assert flawline("inspect", tmp_path, "--server", server.address).stdout.count("OK ") == 2


@pytest.mark.parametrize("header", [{"part_id": "", "line": "no ids"}, {"part_id": "0", "line": "one number"}])
def test_a_line_that_does_not_number_its_parts_cannot_pass_one_frame_twice(server, good, header):
    tickets = [{"ticket": uuid.uuid4().hex} if header["part_id"] else {} for _ in range(2)]
    with Stream(server.address) as stream:
        results = [stream.send(strips(good, **header, **ticket, replay=False)).receive() for ticket in tickets]
    assert [outcome(result) for result in results] == ["OK", "stale_scan"]


@pytest.mark.parametrize("web_id", ["coil", ""])
def test_a_web_that_repeats_a_strip_passes_it_once(server, good, web_id):
    with Client(server.address, timeout_s=60) as client:
        sections = list(client.inspect_web([fresh(good[:1024])] * 5, web_id))
    assert sum(section.lines for section in sections) == 5 * 1024
    assert sections[0].result.verdict == "OK"
    # The network can take a seam for a defect.
    assert {s.result.cause for s in sections if s.first_line + s.lines > 1024 and not s.result.defects} == {
        "stale_scan"
    }


def test_a_web_may_be_sent_again_under_its_id_and_not_under_another(line, good):
    outcomes = [{outcome(s.result) for s in line.inspect_web(strips_of(good, 500), name)} for name in "AAB"]
    assert outcomes == [{"OK"}, {"OK"}, {"stale_scan"}]


def test_a_tail_that_never_changes_stays_stale_and_other_rows_are_forgotten():
    recent, rng, every = RecentRows(), np.random.default_rng(0), np.ones(4096, bool)
    parts = [rng.integers(1, 2**64, 4096, np.uint64) for _ in range(3 * REMEMBERED_ROWS // 4096)]
    for number, prints in enumerate(parts):
        prints[-10:] = parts[0][-10:]
        stale = recent.add(Sender(recent, str(number), str(number)), prints, every)
        assert (stale.rows.sum() if stale else 0) == (10 if number else 0)
    again = Sender(recent, "again", "again")
    assert recent.add(again, parts[-REMEMBERED_ROWS // 4096], every).rows.all()
    assert recent.add(again, parts[1], every).rows.sum() == 10
