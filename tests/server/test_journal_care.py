"""The journal's quota, its files being taken away, archiving and pruning. The scans are small, and need no model."""

import datetime
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from flawline.images import read_scan
from flawline.mask import Mask
from flawline.result import Result, Verdict
from flawline_client import Client
from flawline_server.journal.archive import archive
from flawline_server.journal.database import DATABASE
from flawline_server.journal.record import Record
from flawline_server.journal.store import Change, Journal, Query
from flawline_server.journal.writer import JournalWriter
from flawline_server.metrics import Metrics
from scenes import eventually

SCAN_BYTES = 100 * 100
SAMPLE = Path(__file__).parents[1] / "samples/journal-1"


class Server:
    """A writer, whose scans have their part's number in every pixel."""

    def __init__(self, folder, scans=1000):
        self.registry = CollectorRegistry()
        self.writer = JournalWriter(folder, scans * SCAN_BYTES, 1, Metrics(self.registry))

    def add(self, numbers, verdict=Verdict.NOK, line="", time=None, mask=None, wait=True):
        for number in numbers:
            record = Record.of(Result(str(number), verdict, 0.5, 0.5), line, time or datetime.datetime.now())
            self.writer.add(Change(record), np.full((100, 100), number % 256, np.uint8), mask)
        if wait:
            # Scans are written after their records, and before the next batch.
            for _ in range(2):
                self.writer.add(Change(None, "nothing"))
                eventually(lambda: self.writer.written == self.writer.added)

    def metric(self, name):
        return self.registry.get_sample_value(f"flawline_journal_{name}")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "journal"


@pytest.fixture
def start(folder):
    with ExitStack() as stack:

        def start(scans=1000, at=folder):
            server = Server(at, scans)
            stack.callback(server.writer.close)
            return server

        yield start


def entries(folder):
    """Checks that each scan is its record's."""
    with closing(Journal(folder)) as journal:
        found = list(journal.find(Query()))
    assert all(read_scan(e.scan)[0, 0] == int(e.record.part_id) % 256 for e in found if e.scan)
    return found


def parts(folder, with_scan=False):
    return sorted(int(entry.record.part_id) for entry in entries(folder) if entry.scan or not with_scan)


def kept(folder):
    return Counter(entry.record.verdict for entry in entries(folder) if entry.scan)


@pytest.mark.slow
@pytest.mark.parametrize("flood", [Verdict.ERROR, Verdict.OK])
@pytest.mark.parametrize(("quota", "rejects"), [(2, 2), (3, 2), (20, 5), (20, 16)])
def test_no_flood_of_other_scans_evicts_a_reject(start, folder, flood, quota, rejects):
    server = start(quota)
    server.add(range(rejects))
    server.add(range(100, 160), flood)
    assert parts(folder, with_scan=True) == [*range(rejects), *range(160 - (quota - rejects), 160)]
    assert len(list((folder / "scans").iterdir())) == quota


def test_no_kind_starves_the_others(start, folder):
    server = start(20)
    server.add(range(40), Verdict.OK)
    server.add(range(40, 80), Verdict.ERROR)
    assert abs(kept(folder)["OK"] - kept(folder)["ERROR"]) <= 2
    server.add(range(80, 120))
    assert kept(folder) == {"NOK": 16, "OK": 2, "ERROR": 2}
    server.add([200], Verdict.OK)
    server.add([201], Verdict.ERROR)
    assert parts(folder, with_scan=True)[-18:] == [*range(104, 120), 200, 201]


def test_one_lines_rejects_do_not_evict_anothers(start, folder):
    server = start(5)
    server.add([1, 2], line="calm")
    server.add(range(10, 30), line="wrong threshold")
    assert parts(folder, with_scan=True) == [1, 2, 27, 28, 29]


def other_journal(start, path):
    server = start(at=path)
    server.add(range(50, 55))
    server.writer.close()
    return path / DATABASE


MISHAPS = {
    "moved": lambda folder, _: (folder / DATABASE).rename(folder.parent / "moved.sqlite"),
    "deleted": lambda folder, _: (folder / DATABASE).unlink(),
    "deleted with its log": lambda folder, _: [path.unlink() for path in folder.glob(f"{DATABASE}*")],
    "log deleted": lambda folder, _: (folder / f"{DATABASE}-wal").unlink(),
    "replaced by a backup": lambda folder, backup: backup.replace(folder / DATABASE),
    "overwritten by a backup": lambda folder, backup: shutil.copyfile(backup, folder / DATABASE),
    "emptied": lambda folder, _: (folder / DATABASE).write_bytes(b""),
    "overwritten by text": lambda folder, _: (folder / DATABASE).write_text("no database\n" * 999),
}


@pytest.mark.slow
@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_database_that_is_taken_away_loses_no_record_and_no_scan(start, folder, tmp_path, caplog, mishap):
    server = start()
    server.add([1, 2])
    backup = shutil.copyfile(folder / DATABASE, tmp_path / "backup")
    server.add([3])
    MISHAPS[mishap](folder, backup)
    server.add([4, 5])
    server.writer.close()
    assert (server.metric("replaced_total"), server.metric("failing")) == (1, 0)
    assert "flawline archive" in caplog.text
    start().add([6])
    assert parts(folder, with_scan=True) == parts(folder) == [1, 2, 3, 4, 5, 6]
    if mishap == "moved":
        with closing(sqlite3.connect(tmp_path / "moved.sqlite")) as moved:
            assert moved.execute("SELECT count(*) FROM results").fetchone() == (3,)


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_folder_that_is_taken_away_comes_back_with_its_records(start, folder, tmp_path, is_moved):
    server = start()
    server.add([1, 2])
    folder.rename(tmp_path / "moved")
    if not is_moved:
        shutil.rmtree(tmp_path / "moved")
    eventually(lambda: server.metric("replaced_total") == 1)
    server.add([3])
    assert (parts(folder), parts(folder, with_scan=True)) == ([1, 2, 3], [3])
    assert server.metric("scans_bytes") == SCAN_BYTES
    assert not is_moved or parts(tmp_path / "moved", with_scan=True) == [1, 2]


@pytest.mark.parametrize("running", [False, True])
def test_another_journals_database_gets_none_of_these_scans(start, folder, tmp_path, running):
    other, server = other_journal(start, tmp_path / "other"), start()
    server.add([1, 2])
    if not running:
        server.writer.close()
    other.replace(folder / DATABASE)
    if not running:
        server = start(2)
    server.add([3, 4, 5])
    assert parts(folder) == [*([1, 2] if running else []), 3, 4, 5, *range(50, 55)]
    assert parts(folder, with_scan=True) == ([1, 2, 3, 4, 5] if running else [4, 5])
    assert {read_scan(path)[0, 0] for path in (folder / "scans").iterdir()} >= {1, 2}


def test_a_start_without_the_database_overwrites_no_scan(start, folder):
    shutil.copytree(SAMPLE, folder)
    (folder / DATABASE).unlink()
    start().add([7, 8, 9])
    assert (folder / "scans/0000000002.pgm").read_bytes() == (SAMPLE / "scans/0000000002.pgm").read_bytes()
    assert parts(folder, with_scan=True) == [7, 8, 9]


@pytest.mark.slow
@pytest.mark.parametrize("mishap", MISHAPS)
def test_two_servers_that_lose_their_database_share_one_again(start, folder, tmp_path, mishap):
    first, second = start(), start()
    first.add([1])
    backup = shutil.copyfile(folder / DATABASE, tmp_path / "backup")
    second.add([2])
    first.add([3])
    # Enough to make the file grow.
    second.add(range(100, 200))
    assert first.metric("replaced_total") == second.metric("replaced_total") == 0
    MISHAPS[mishap](folder, backup)
    first.add([4], wait=False)
    second.add([5])
    first.add([6])
    assert parts(folder) == [1, 2, 3, 4, 5, 6, *range(100, 200)]


def test_a_vacuum_after_pruning_brings_nothing_back(start, flawline, folder):
    server = start()
    server.add(range(200), time=datetime.datetime(2001, 6, 1))
    server.add([200])
    flawline("prune", "--until", "2002-01-01", "--journal", folder)
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    server.add([201])
    assert (parts(folder), server.metric("replaced_total")) == ([200, 201], 0)


def test_a_server_carries_on_a_journal_of_format_1(serve, cracked, folder):
    shutil.copytree(SAMPLE, folder)
    server = serve("demo", "--journal", folder)
    with Client(server.address, timeout_s=60) as client:
        client.inspect(cracked.pixels, "A4")
    server.process.terminate()
    server.process.wait()
    with closing(Journal(folder)) as journal:
        found = [(entry.record.part_id, bool(entry.scan)) for entry in journal.find(Query())]
    assert found == [("A1", False), ("A2", True), ("A3", False), ("A4", True)]
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)


@pytest.mark.slow
def test_archiving_and_pruning_beside_a_running_server(start, flawline, folder, tmp_path):
    server, mask = start(), Mask(100, 100, np.array([5, 5]), 1)
    for year, numbers in (2001, range(250)), (2002, [250, 251]), (2003, [252]):
        server.add(numbers, time=datetime.datetime(year, 6, 1), mask=mask)

    def run(*arguments, **options):
        return flawline(*arguments, "--journal", folder, **options)

    assert "Copied 253 records and 253 scans" in run("archive", tmp_path / "backup").stdout
    assert "not an empty folder" in run("archive", tmp_path / "backup", "--prune", status=2).stderr
    assert "future" in run("prune", "--until", "2999-01-01", status=2).stderr
    assert parts(folder) == parts(tmp_path / "backup", with_scan=True) == [*range(253)]

    assert "Deleted 250 records" in run("archive", tmp_path / "2001", "--until", "2002-01-01", "--prune").stdout
    assert (parts(tmp_path / "2001", with_scan=True), parts(folder)) == ([*range(250)], [250, 251, 252])
    with closing(Journal(tmp_path / "2001")) as copy:
        assert copy.mask(7).to_array().sum() == 5
    assert json.loads(flawline("journal", 7, "--json", "--journal", tmp_path / "2001").stdout)["id"] == 8

    assert "Deleted 3 records and 3 scans" in run("prune", "--until", "2004-01-01").stdout
    server.add([253])
    assert [(entry.id, entry.scan) for entry in entries(folder)] == [(254, *(folder / "scans").iterdir())]
    assert server.metric("replaced_total") == 0


def test_pruning_makes_no_journal_where_there_is_none(flawline, folder):
    for command in ("prune", "--until", "2001-01-01"), ("archive", folder.with_name("copy")):
        assert "no journal" in flawline(*command, "--journal", folder, status=2).stderr
    assert not any(folder.parent.glob("[jc]o*"))


@pytest.mark.parametrize("left", [(), ("-wal",), ("-wal", "-shm")])
@pytest.mark.parametrize("is_upgraded", [False, True])
def test_a_journal_is_read_whole_where_nothing_may_be_written(tmp_path, left, is_upgraded):
    """`left` are the files of a server that was killed. Its latest record is in the log alone."""
    live = shutil.copytree(SAMPLE, tmp_path / "live")
    if is_upgraded:
        Journal(live, create=True).close()
    with (
        tempfile.TemporaryDirectory(suffix=" #?%") as name,
        closing(sqlite3.connect(live / DATABASE, isolation_level=None)) as server,
    ):
        columns = "line, verdict, time, model, model_sha256, backend, defect_count, defects"
        server.execute(f"INSERT INTO results (part_id, {columns}) SELECT 'A4', {columns} FROM results LIMIT 1")
        if not left:
            server.execute("PRAGMA wal_checkpoint").fetchall()
        disk = Path(name)
        shutil.copytree(live / "scans", disk / "scans")
        for ending in ("", *left):
            # Closing a file that SQLite has open in this process would drop its locks.
            subprocess.run(["cp", live / f"{DATABASE}{ending}", disk], check=True)
        before = sorted(disk.rglob("*"))
        for path in (disk, *before):
            path.chmod(0o555)
        with ExitStack() as stack:
            if os.geteuid() == 0:
                # Root may write anywhere.
                os.setresuid(65534, 65534, 0)
                stack.callback(os.setresuid, 0, 0, 0)
            reader = stack.enter_context(closing(Journal(disk)))
            found = [(entry.record.part_id, bool(entry.scan)) for entry in reader.find(Query())]
            assert str(archive(disk, Path(stack.enter_context(tempfile.TemporaryDirectory())), None)).startswith("4 ")
        assert found == [("A1", False), ("A2", True), ("A3", False), ("A4", False)]
        assert sorted(disk.rglob("*")) == before
