"""The journal: a SQLite database of results, and the scans that were kept. docs/journal.md has the format."""

import datetime
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Self

from flawline import wire
from flawline.mask import Mask
from flawline.result import Verdict
from flawline.v1 import inspection_pb2 as pb
from flawline_server.journal.database import open_to_read, open_to_write
from flawline_server.journal.record import COLUMNS, UNCONFIRMED, Record, timestamp
from flawline_server.journal.scans import KeptScans

Row = tuple[object, ...]
_NAMES, _PLACES = ", ".join(COLUMNS), ", ".join("?" * len(COLUMNS))
_OPINION_TABLES = "reviews", "shadows"
"""What people and shadow models said of a result. The first column of each is the result's id."""


@dataclass(frozen=True)
class Entry:
    id: int
    record: Record
    scan: Path | None


@dataclass(frozen=True)
class Query:
    part_id: str | None = None
    line: str | None = None
    model: str | None = None
    verdict: Verdict | None = None
    since: datetime.datetime | None = None
    until: datetime.datetime | None = None
    id: int | None = None


@dataclass(frozen=True)
class Change:
    """A ticket has at most one record, which can change only while it is unconfirmed."""

    record: Record | None
    """None withdraws the ticket's record."""
    ticket: str | None = None
    disowns_scan: bool = False
    """A scan that was kept with the unconfirmed record may be another part's."""


class Journal:
    """Any number of processes may read and write one journal. One thread at a time may use this object."""

    def __init__(self, folder: Path, *, create: bool = False) -> None:
        """Without `create`, it is only read. With it, an older format is upgraded."""
        with ExitStack() as stack:
            self._db = open_to_write(folder, stack) if create else open_to_read(folder, stack)
            self.scans = KeptScans(self._db, folder / "scans")
            if create:
                # A scan may be left from a database that was taken away, and its number must not be used again.
                self.skip_ids_to(self.scans.highest_file_id())
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    # Reading

    def find(self, query: Query, latest: int | None = None) -> Iterator[Entry]:
        """The oldest first."""
        condition, values = _condition(query)
        select = f"SELECT id, bytes, {_NAMES} FROM results LEFT JOIN scans USING (id) WHERE {condition} ORDER BY id"
        if latest is not None:
            select = f"SELECT * FROM ({select} DESC LIMIT {latest:d}) ORDER BY id"
        for result_id, scan_bytes, *columns in self._db.execute(select, values):
            record = Record(*columns)
            yield Entry(result_id, record, self.scans.find(result_id, record) if scan_bytes else None)

    def entry(self, result_id: int) -> Entry | None:
        found = list(self.find(Query(id=result_id)))
        return found[0] if found else None

    def record(self, result_id: int) -> Record | None:
        row = self._db.execute(f"SELECT {_NAMES} FROM results WHERE id = ?", (result_id,)).fetchone()
        return Record(*row) if row else None

    def mask(self, result_id: int) -> Mask | None:
        """Kept for as long as the scan is."""
        runs = self.scans.mask_runs(result_id)
        return wire.decode_mask(pb.Mask.FromString(runs)) if runs else None

    def ticket(self, result_id: int) -> str | None:
        row = self._db.execute("SELECT ticket FROM tickets WHERE id = ?", (result_id,)).fetchone()
        return row[0] if row else None

    def id_of_ticket(self, ticket: str | None) -> int | None:
        row = self._db.execute("SELECT id FROM tickets WHERE ticket = ?", (ticket,)).fetchone()
        return row[0] if row else None

    def ids_like(self, record: Record) -> list[int]:
        """Of the records that have its signature."""
        select = "SELECT id FROM results WHERE time = ? AND +part_id = ? AND +line = ? ORDER BY id"
        return [row[0] for row in self._db.execute(select, (record.time, record.part_id, record.line))]

    def opinions(self, result_id: int) -> list[tuple[str, Row]]:
        """Its reviews and shadow verdicts: each one's table, and its row without the result's id."""
        return [
            (table, row[1:])
            for table in _OPINION_TABLES
            for row in self._db.execute(f"SELECT * FROM {table} WHERE result_id = ? ORDER BY rowid", (result_id,))
        ]

    def events(self, until: datetime.datetime | None = None) -> list[Row]:
        """The oldest first. The first column is the event's key."""
        condition, values = _condition(Query(until=until))
        return self._db.execute(f"SELECT * FROM events WHERE {condition} ORDER BY time, rowid", values).fetchall()

    def last_id(self) -> int:
        """The highest that was ever given out."""
        return int(self._db.execute("SELECT total(seq) FROM sqlite_sequence WHERE name = 'results'").fetchone()[0])

    def highest_deleted_id(self) -> int:
        """A record above this that is missing was not deleted on purpose."""
        return int(self._db.execute("SELECT total(highest_id) FROM deleted").fetchone()[0])

    # Writing

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def apply(self, change: Change, wanted_id: int | None = None) -> tuple[int, Record] | None:
        """In a transaction. Returns the id and the record that it wrote, if it wrote one."""
        earlier_id = self.id_of_ticket(change.ticket)
        if earlier_id and (earlier := self.record(earlier_id)):
            return self._correct(earlier_id, earlier, change)
        if change.record is None:
            return None
        if wanted_id and self.record(wanted_id):
            wanted_id = None
        insert = f"INSERT INTO results (id, {_NAMES}) VALUES (?, {_PLACES})"
        result_id = self._db.execute(insert, (wanted_id, *astuple(change.record))).lastrowid or 0
        if change.ticket:
            self._db.execute("INSERT OR REPLACE INTO tickets VALUES (?, ?)", (result_id, change.ticket))
        return result_id, change.record

    def copy_related_rows(self, source: Self, source_id: int, result_id: int) -> None:
        """In a transaction. Give a record the opinions and the scan's reasons that its twin in `source` has."""
        for table, row in source.opinions(source_id):
            self._insert_if_new(table, (result_id, *row))
        self.scans.add_reasons(result_id, source.scans.reasons(source_id))

    def delete(self, result_id: int) -> None:
        """In a transaction. The schema's triggers delete the rows that belong to it."""
        self.scans.drop(result_id)
        self._db.execute("DELETE FROM results WHERE id = ?", (result_id,))
        self._db.execute("UPDATE deleted SET highest_id = max(highest_id, ?)", (result_id,))

    def add_events(self, events: Iterable[Row]) -> None:
        """In a transaction."""
        for event in events:
            self._insert_if_new("events", event)

    def delete_events(self, events: Iterable[Row]) -> None:
        """In a transaction."""
        self._db.executemany("DELETE FROM events WHERE key = ?", [event[:1] for event in events])

    def skip_ids_to(self, result_id: int) -> None:
        with self.transaction():
            if self.last_id() < result_id:
                self._db.execute("DELETE FROM sqlite_sequence WHERE name = 'results'")
                self._db.execute("INSERT INTO sqlite_sequence VALUES ('results', ?)", (result_id,))

    def _correct(self, result_id: int, earlier: Record, change: Change) -> tuple[int, Record] | None:
        if earlier.cause != UNCONFIRMED:
            return None
        if change.record is None:
            self.delete(result_id)
            return None
        if change.disowns_scan:
            self.scans.drop(result_id)
        record = replace(change.record, time=earlier.time, part_id=earlier.part_id, line=earlier.line)
        self._db.execute(f"UPDATE results SET ({_NAMES}) = ({_PLACES}) WHERE id = ?", (*astuple(record), result_id))
        return result_id, record

    def _insert_if_new(self, table: str, row: Row) -> None:
        self._db.execute(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    # The database's file

    def checkpoint(self) -> None:
        """Move the log's records into the database's own file, so that it is whole by itself."""
        self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def is_sound(self) -> bool:
        """Reads the whole database."""
        try:
            # Pages in the cache may no longer be those in the file.
            self._db.execute("PRAGMA shrink_memory")
            return self._db.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:
            return False

    def copy_database(self, path: Path) -> None:
        with closing(sqlite3.connect(path)) as copy:
            self._db.backup(copy)


def _condition(query: Query) -> tuple[str, list[object]]:
    """A WHERE clause, and the values for its question marks."""
    # SQLite has no statistics here, so it takes any index for as good as another. As a rule, the earlier a column is
    # in this list, the fewer records it fits, and a span of time fits fewer than a line or a model.
    asked = [name for name in ("id", "part_id", "verdict", "line", "model") if getattr(query, name) is not None]
    indexed = asked[0] if asked else None
    if query.since and query.until and indexed in ("line", "model"):
        indexed = "time"
    # A plus before a column rules its index out.
    tests = {f"{name} = ?" if name == indexed else f"+{name} = ?": getattr(query, name) for name in asked}
    if query.since:
        tests["time >= ?"] = timestamp(query.since)
    if query.until:
        tests["time < ?"] = timestamp(query.until)
    return " AND ".join(tests) or "1", list(tests.values())
