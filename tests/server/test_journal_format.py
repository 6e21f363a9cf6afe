"""Format 2: the migration that leads to it, and the safe keeping of the tables that it adds."""

import datetime
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from flawline.images import find_images, read_scan
from flawline.result import Defect, Result, Verdict
from flawline_server.journal.archive import archive, prune, prune_archived
from flawline_server.journal.database import DATABASE, NewerFormatError
from flawline_server.journal.record import UNCONFIRMED, Record
from flawline_server.journal.recovery import RecoveringJournal
from flawline_server.journal.store import Change, Journal, Query

SAMPLES = Path(__file__).parents[1] / "samples"
OPTIONAL_TABLES = """
    CREATE TABLE tickets (id INTEGER PRIMARY KEY REFERENCES results, ticket TEXT NOT NULL UNIQUE);
    CREATE TABLE deleted (highest_id INTEGER NOT NULL);
    INSERT INTO tickets VALUES (3, 'third');
    INSERT INTO deleted VALUES (7);"""
RELEASED_INSERT = """
    INSERT INTO results (time, part_id, line, verdict, model, model_sha256, backend, defect_count, defects)
    VALUES ('2027-01-01T00:00:00.000Z', ?, 'L1', 'NOK', 'roller', '', '', 1, ?)"""
PIT = json.dumps([{"x": 1, "y": 2, "width": 3, "height": 4, "area_px": 12, "peak_score": 0.9, "kind": "pit"}])
RELATED_TABLES = "tickets", "defect_kinds", "scan_reasons", "reviews", "shadows"
COLOUR_SCAN = np.arange(4 * 5 * 3, dtype=np.uint8).reshape(4, 5, 3)


def connect(folder):
    return closing(sqlite3.connect(folder / DATABASE, isolation_level=None))


def sql(folder, statement, *values):
    with connect(folder) as database:
        return database.execute(statement, values).fetchall()


def dump(folder):
    with connect(folder) as database:
        return [*database.iterdump(), *database.execute("PRAGMA user_version")]


def layout(folder):
    """The name of everything in the schema, and the columns of those that have any."""
    columns = "LEFT JOIN pragma_table_info(item.name) AS info"
    return sql(folder, f"SELECT item.name, info.* FROM sqlite_schema AS item {columns} ORDER BY item.name, cid")


def entries(folder):
    with closing(Journal(folder)) as journal:
        return list(journal.find(Query()))


def open_to_write(folder):
    Journal(folder, create=True).close()


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(SAMPLES / "journal-1", tmp_path / "old")


@pytest.fixture
def sample(tmp_path):
    return shutil.copytree(SAMPLES / "journal-2", tmp_path / "sample")


# The migration


@pytest.mark.parametrize("has_optional_tables", [False, True])
def test_a_writer_upgrades_format_1_and_loses_nothing(old, sample, has_optional_tables):
    with connect(old) as database:
        database.execute(RELEASED_INSERT, ("A4", PIT))
        database.executescript(OPTIONAL_TABLES if has_optional_tables else "")
    before = entries(old)
    with closing(Journal(old, create=True)) as journal:
        assert list(journal.find(Query())) == before
        assert journal.mask(2).to_array()[2:6, 1:4].all()
        assert journal.ticket(3) == ("third" if has_optional_tables else None)
    assert sql(old, "SELECT * FROM deleted") == [(7 if has_optional_tables else 0,)]
    assert sql(old, "SELECT * FROM defect_kinds") == [(4, "pit")]
    assert sql(old, "SELECT * FROM pragma_user_version, pragma_integrity_check") == [(2, "ok")]
    assert layout(old) == layout(sample)


def test_a_new_journal_is_laid_out_as_the_sample_is(sample, tmp_path):
    open_to_write(tmp_path / "new")
    assert layout(tmp_path / "new") == layout(sample)


def test_the_upgrade_rewrites_no_record(old):
    with connect(old) as database:
        database.execute("BEGIN")
        database.executemany(RELEASED_INSERT, [(str(number), PIT) for number in range(2000)])
        database.execute("COMMIT")
    [(page_bytes,)] = sql(old, "PRAGMA page_size")
    before = (old / DATABASE).read_bytes()
    open_to_write(old)
    # The first page has the schema.
    assert (old / DATABASE).read_bytes()[page_bytes : len(before)] == before[page_bytes:]


KILLED_MIGRATION = """
import os, signal, sqlite3, sys
from flawline_server.journal.schema import migrate
database = sqlite3.connect(sys.argv[1], isolation_level=None)
database.execute("PRAGMA cache_size = 1")
database.set_trace_callback(lambda text: sys.argv[2] in text and os.kill(os.getpid(), signal.SIGKILL))
migrate(database)
"""


@pytest.mark.parametrize("statement", ["CREATE TABLE", "CREATE TRIGGER", "COMMIT"])
def test_an_upgrade_that_is_killed_leaves_format_1(old, sample, statement):
    before, found = dump(old), entries(old)
    killed = subprocess.run([sys.executable, "-c", KILLED_MIGRATION, old / DATABASE, statement], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert dump(old) == before
    open_to_write(old)
    assert (entries(old), layout(old)) == (found, layout(sample))


OPEN_ON_CUE = """
import contextlib, pathlib, sys
from flawline_server.journal.database import open_to_write
print(flush=True)
for folder in sys.stdin:
    with contextlib.ExitStack() as stack:
        print(*open_to_write(pathlib.Path(folder.strip()), stack).execute("PRAGMA user_version").fetchone(), flush=True)
"""


def test_processes_that_open_a_journal_at_once_all_get_format_2(sample, tmp_path):
    folders = [shutil.copytree(SAMPLES / "journal-1", tmp_path / f"old{number}") for number in range(5)]
    folders += [tmp_path / f"new{number}" for number in range(5)]
    command, pipe = [sys.executable, "-c", OPEN_ON_CUE], subprocess.PIPE
    with ExitStack() as stack:
        writers = [stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)) for _ in range(3)]
        assert [writer.stdout.readline() for writer in writers] == ["\n"] * 3
        for folder in folders:
            for writer in writers:
                print(folder, file=writer.stdin, flush=True)
            assert [writer.stdout.readline() for writer in writers] == ["2\n"] * 3
            assert layout(folder) == layout(sample)


def test_a_released_server_goes_on_writing_after_the_upgrade(old):
    with connect(old) as released:
        released.execute(RELEASED_INSERT, ("before", PIT))
        open_to_write(old)
        result_id = released.execute(RELEASED_INSERT, ("after", PIT)).lastrowid
        released.execute("INSERT INTO scans VALUES (?, 1)", (result_id,))
        released.execute("INSERT INTO masks VALUES (?, x'00')", (result_id,))
        sql(old, "INSERT INTO scan_reasons VALUES (?, 'recent')", result_id)
        released.execute("DELETE FROM scans WHERE id = ?", (result_id,))
    assert [(entry.id, entry.record.part_id) for entry in entries(old)[3:]] == [(4, "before"), (result_id, "after")]
    assert sql(old, "SELECT * FROM defect_kinds") == [(4, "pit"), (5, "pit")]
    assert sql(old, "PRAGMA foreign_key_check") == []


def test_a_reader_of_format_1_goes_on_reading_after_the_upgrade(old):
    with closing(Journal(old)) as reader:
        before = list(reader.find(Query()))
        open_to_write(old)
        assert list(reader.find(Query())) == before


def test_format_1_is_exported_and_archived_as_it_is_and_as_it_would_be_upgraded(flawline, old, tmp_path):
    def exports(name):
        flawline("journal", "--journal", old, "--csv", tmp_path / name, "--dataset", tmp_path / f"{name} scans")
        assert len(find_images(tmp_path / f"{name} scans")) == 1
        return (tmp_path / name).read_text("utf-8-sig"), flawline("journal", "--journal", old, "--json").stdout

    before = (old / DATABASE).read_bytes()
    as_csv, as_json = exports("first")
    assert str(archive(old, tmp_path / "copy", None)) == "3 records and 1 scan"
    assert (old / DATABASE).read_bytes() == before
    assert [entry.record for entry in entries(tmp_path / "copy")] == [entry.record for entry in entries(old)]
    columns = "id,time,part_id,line,verdict,score,threshold,model,model_sha256,backend,latency_ms,cause,error"
    header = as_csv.splitlines()[0]
    assert header == f"{columns},defect_count,defects,scan" == ",".join(json.loads(as_json.splitlines()[0]))
    open_to_write(old)
    assert exports("second") == (as_csv, as_json)


def test_a_running_server_leaves_a_journal_that_a_later_release_has_upgraded(old):
    with closing(RecoveringJournal(old, on_loss=pytest.fail)) as running:
        running.current()
        with connect(old) as later:
            later.executescript("CREATE TABLE later (text); PRAGMA user_version = 3; PRAGMA wal_checkpoint")
        with pytest.raises(NewerFormatError):
            running.current()
    assert sql(old, "SELECT count(*), user_version FROM results, pragma_user_version") == [(3, 3)]


# What format 2 holds


def test_a_journal_of_format_2_opens_whole(sample, tmp_path):
    found = entries(sample)
    assert [(entry.record.part_id, entry.record.view_name, entry.record.expected) for entry in found] == [
        ("B1", None, None),
        ("B1", "mantle", None),
        ("master", None, "NOK"),
    ]
    assert np.array_equal(read_scan(found[1].scan), COLOUR_SCAN)
    assert found[1].record.listed_defects()[0].kind == "pit"
    assert sql(sample, "SELECT mark, kind FROM standing_reviews") == [("confirm", "pit")]
    archive(sample, tmp_path / "copy", None)
    for table in "results", "masks", "events", *RELATED_TABLES:
        assert sql(tmp_path / "copy", f"SELECT * FROM {table}") == sql(sample, f"SELECT * FROM {table}") != []


def test_the_manual_names_every_table_and_column(sample):
    manual = (Path(__file__).parents[2] / "docs/journal.md").read_text()
    names = {name for row in layout(sample) if row[2] and row[0] != "sqlite_sequence" for name in (row[0], row[2])}
    assert {name for name in names if f"`{name}`" not in manual} == set()


@pytest.mark.parametrize(
    "look_up",
    [
        *(f"results WHERE {name} = 'x' ORDER BY id DESC" for name in ("line", "verdict", "bin", "model", "trigger_id")),
        "results WHERE ltrim(upper(replace(part_id, ' ', '')), '0') = 'A17' ORDER BY id DESC",
        "results WHERE time >= '2027' ORDER BY time DESC",
        "defect_kinds WHERE kind = 'pit' ORDER BY result_id DESC",
    ],
)
def test_a_page_of_records_is_found_without_reading_or_sorting_the_rest(old, look_up):
    open_to_write(old)
    [(*_, plan)] = sql(old, f"EXPLAIN QUERY PLAN SELECT * FROM {look_up} LIMIT 30")
    assert plan.startswith("SEARCH")


def record_of(part_id, year=2001, kinds=("pit",)):
    defects = tuple(Defect(1, 2, 3, 4, 12, 0.9, kind=kind) for kind in kinds)
    result = Result(part_id, Verdict.NOK, 0.9, 0.5, defects, len(defects))
    return Record.of(result, "L1", datetime.datetime(year, 6, 1))


def test_the_kinds_follow_a_records_defects(tmp_path):
    unconfirmed = replace(record_of("A", kinds=["pit", "pit", None]), cause=UNCONFIRMED)
    with closing(Journal(tmp_path, create=True)) as journal:
        journal.apply(Change(unconfirmed, "ticket"))
        assert sql(tmp_path, "SELECT * FROM defect_kinds") == [(1, "pit")]
        journal.apply(Change(record_of("A", kinds=["crack"]), "ticket"))
        journal.apply(Change(replace(record_of("B"), defects='[{"peak_score": NaN}]')))
    assert sql(tmp_path, "SELECT * FROM defect_kinds") == [(1, "crack")]
    assert len(entries(tmp_path)) == 2


# Safe keeping


def add_part(journal, folder, part_id, year=2001):
    """With a scan in colour, a row in every table that belongs to a record, and an event at the same time."""
    result_id, record = journal.apply(Change(replace(record_of(part_id, year), cause=UNCONFIRMED), part_id))
    journal.scans.keep(result_id, record, COLOUR_SCAN, b"mask")
    sql(folder, "INSERT INTO scan_reasons VALUES (?, 'verdict')", result_id)
    add_review(folder, result_id, part_id)
    shadow = "shadows (result_id, model, model_sha256, verdict, defect_count, defects)"
    sql(folder, f"INSERT INTO {shadow} VALUES (?, 'candidate', 'abc', 'OK', 0, '[]')", result_id)
    sql(folder, "INSERT INTO events (time, action, model) VALUES (?, 'swap', ?)", record.time, part_id)


def add_review(folder, result_id, author):
    insert = "INSERT INTO reviews (result_id, time, author, mark) VALUES (?, '2027', ?, 'confirm')"
    sql(folder, insert, result_id, author)


def assert_holds_exactly(folder, part_ids):
    assert sql(folder, "PRAGMA foreign_key_check") == []
    for table in "masks", *RELATED_TABLES:
        owners = sql(folder, f"SELECT * FROM {table}")
        owned = [sql(folder, "SELECT part_id FROM results WHERE id = ?", row[0])[0][0] for row in owners]
        assert sorted(owned) == part_ids, table
    assert sql(folder, "SELECT author FROM reviews JOIN results ON id = result_id WHERE author != part_id") == []
    assert [np.array_equal(read_scan(entry.scan), COLOUR_SCAN) for entry in entries(folder)] == [True] * len(part_ids)
    assert len(list((folder / "scans").iterdir())) == len(part_ids)


def events(folder):
    return [model for (model,) in sql(folder, "SELECT model FROM events ORDER BY model")]


@pytest.fixture
def folder(tmp_path):
    """Has the parts A, B and C, from 2001, 2002 and 2003."""
    folder = tmp_path / "journal"
    with closing(Journal(folder, create=True)) as journal:
        for year, part_id in enumerate("ABC", 2001):
            add_part(journal, folder, part_id, year)
    return folder


def test_archiving_moves_and_pruning_deletes_all_that_belongs_to_a_record(folder, tmp_path):
    archive(folder, tmp_path / "2001", datetime.datetime(2002, 1, 1))
    prune_archived(folder, tmp_path / "2001")
    assert_holds_exactly(tmp_path / "2001", ["A"])
    assert_holds_exactly(folder, ["B", "C"])
    assert (events(tmp_path / "2001"), events(folder)) == (["A"], ["B", "C"])
    prune(folder, datetime.datetime(2003, 1, 1))
    assert_holds_exactly(folder, ["C"])
    assert events(folder) == ["C"]


def test_a_record_that_is_reviewed_after_it_was_archived_is_not_pruned(folder, tmp_path):
    archive(folder, tmp_path / "copy", None)
    add_review(folder, 2, "latecomer")
    assert str(prune_archived(folder, tmp_path / "copy")) == "2 records and 2 scans"
    assert sql(folder, "SELECT author FROM reviews") == [("B",), ("latecomer",)]


def test_a_withdrawn_record_takes_its_rows_with_it(folder):
    with closing(Journal(folder, create=True)) as journal, journal.transaction():
        journal.apply(Change(None, "B"))
    assert_holds_exactly(folder, ["A", "C"])


@pytest.mark.parametrize("replacement", ["nothing", "a backup", "format 1"])
def test_a_database_that_is_moved_comes_back_with_all_its_rows(folder, old, tmp_path, replacement):
    backup = shutil.copytree(folder, tmp_path / "backup")
    sql(backup, "DELETE FROM reviews WHERE author = 'A'")
    # These take the ids of A, B and C.
    sql(old, "DELETE FROM masks")
    sql(old, "DELETE FROM scans")
    losses = []
    with closing(RecoveringJournal(folder, on_loss=lambda: losses.append(1))) as running:
        add_part(running.current(), folder, "D")
        running.checkpoint()
        (folder / DATABASE).rename(tmp_path / "moved.sqlite")
        if replacement != "nothing":
            ((backup if replacement == "a backup" else old) / DATABASE).rename(folder / DATABASE)
        running.current()
    assert len(losses) == 1
    strangers = sql(folder, "DELETE FROM results WHERE part_id IN ('A1', 'A2', 'A3') RETURNING id")
    assert len(strangers) == (3 if replacement == "format 1" else 0)
    assert_holds_exactly(folder, ["A", "B", "C", "D"])
    assert events(folder) == ["A", "B", "C", "D"]
