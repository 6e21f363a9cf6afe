import csv
import json
import resource
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from flawline.images import find_images, read_scan
from flawline_client import Client
from flawline_server.journal.database import DATABASE
from flawline_server.journal.store import Journal, Query
from scenes import eventually, fresh

HOSTILE = '=cmd|"/c calc"!A1\n../../é\x1b[2J\''


def entries(folder, **query):
    with closing(Journal(folder)) as journal:
        return list(journal.find(Query(**query)))


@pytest.mark.slow
def test_results_and_scans_can_be_found_and_exported(serve, flawline, demo, good, cracked, tmp_path):
    server = serve("demo", "--keep-good-every", 2)
    parts = {"g0": good, "g1": fresh(good), "g2": fresh(good[::-1]), HOSTILE: cracked.pixels, "dark": good // 20}
    with Client(server.address, line="L1", timeout_s=60) as client:
        results = [client.inspect(scan, part_id) for part_id, scan in parts.items()]
    eventually(lambda: sum(entry.scan is not None for entry in entries(server.journal)) == 4)

    def journal(*arguments, **options):
        return flawline("journal", "--journal", server.journal, *arguments, **options).stdout

    record = json.loads(journal("--json", "--", HOSTILE))
    assert (record["verdict"], record["line"], record["model_sha256"]) == ("NOK", "L1", demo.sha256)
    assert (record["score"], record["threshold"]) == (results[3].score, results[3].threshold)
    assert record["defects"][0]["area_px"] == results[3].defects[0].area_px
    assert np.array_equal(read_scan(Path(record["scan"])), cracked.pixels)
    assert "\x1b" not in journal()
    assert json.loads(journal("--json", "--verdict", "ok", "--latest", 1, "--since", "2000-01-01"))["part_id"] == "g2"
    journal("--until", "2000-01-01T00:00Z", status=1)

    journal("--csv", tmp_path / "all.csv", "--dataset", tmp_path / "set")
    with (tmp_path / "all.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["part_id"] for row in csv.DictReader(file)] == ["g0", "g1", "g2", f"'{HOSTILE}", "dark"]
    folders = [str(path.parent.relative_to(tmp_path / "set")) for path in find_images(tmp_path / "set")]
    assert folders == ["errors", "test/rejected", "train/good", "train/good"]
    journal("--csv", tmp_path / "all.csv", status=2)


@pytest.mark.slow
def test_the_oldest_scans_make_room_and_their_records_stay(serve, cracked):
    server = serve("demo", "--journal-quota-mb", 10)
    with Client(server.address, timeout_s=60) as client:
        for number in range(5):
            client.inspect(cracked.pixels, str(number))
    eventually(lambda: [bool(entry.scan) for entry in entries(server.journal)] == [False] * 3 + [True] * 2)
    assert sum(path.stat().st_size for path in (server.journal / "scans").iterdir()) <= 10**7


@pytest.mark.slow
def test_a_full_disk_stops_no_part_shows_in_the_metrics_and_loses_no_record(serve, cracked):
    server = serve("demo")
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    with Client(server.address, timeout_s=60) as client:
        assert [client.inspect(cracked.pixels, str(number)).verdict for number in range(3)] == ["NOK"] * 3
    eventually(lambda: server.metric("flawline_journal_losses_total", what="scan") == 3)
    assert server.metric("flawline_journal_failing") == 1
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
    eventually(lambda: server.metric("flawline_journal_failing") == 0)
    assert [entry.record.part_id for entry in entries(server.journal)] == ["0", "1", "2"]


@pytest.mark.slow
def test_a_journal_survives_kill_9_and_is_carried_on(serve, cracked, tmp_path):
    folder = tmp_path / "journal"
    for run in ("first", "second"):
        server = serve("demo", "--journal", folder)
        with Client(server.address, timeout_s=60) as client:
            client.inspect(cracked.pixels, run)
            eventually(lambda: entries(folder, part_id=run))  # noqa: B023
        server.process.kill()
    assert [entry.record.part_id for entry in entries(folder)] == ["first", "second"]


@pytest.fixture
def sample(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "samples/journal-1", tmp_path / "sample")


def test_a_journal_of_format_1_opens_whole(sample):
    found = entries(sample)
    assert [(e.record.part_id, e.record.verdict, e.record.cause) for e in found] == [
        ("A1", "OK", None),
        ("A2", "NOK", None),
        ("A3", "ERROR", "deadline"),
    ]
    assert json.loads(found[1].record.defects)[0]["area_px"] == 12
    assert read_scan(found[1].scan).shape == (80, 80)
    with closing(Journal(sample)) as journal:
        assert journal.mask(2).to_array()[2:6, 1:4].all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pragma", "words"), [("user_version = 3", "upgrade"), ("application_id = 1", "not a Flawline")]
)
def test_a_newer_or_foreign_journal_is_left_untouched(flawline, sample, pragma, words):
    with closing(sqlite3.connect(sample / DATABASE)) as database:
        database.execute(f"PRAGMA {pragma}")
    before, ports = (sample / DATABASE).read_bytes(), ("--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0")
    assert words in flawline("serve", "demo", *ports, "--journal", sample, status=2).stderr
    assert (sample / DATABASE).read_bytes() == before
