"""The journal: a SQLite database of results, and the scans that were kept. docs/journal.md has the format."""

import datetime
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from flawline import wire
from flawline.mask import Mask
from flawline.result import Verdict
from flawline.v1 import inspection_pb2 as pb
from flawline_server.journal.database import DATABASE, has_table, open_to_read, open_to_write
from flawline_server.journal.record import COLUMNS, UNCONFIRMED, Record, timestamp
from flawline_server.journal.scans import KeptScans

__all__ = ["DATABASE", "Change", "Entry", "Journal", "Query"]
_NAMES, _PLACES = ", ".join(COLUMNS), ", ".join("?" * len(COLUMNS))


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
        """Without `create`, it is only read."""
        with ExitStack() as stack:
            self._db = open_to_write(folder, stack) if create else open_to_read(folder, stack)
            self.scans = KeptScans(self._db, folder / "scans")
            if create:
                # A scan may be left from a database that was taken away, and its number must not be used again.
                self.skip_ids_to(self.scans.highest_file())
            self._resources = stack.pop_all()

    def find(self, query: Query, latest: int | None = None) -> Iterator[Entry]:
        """The oldest first."""
        tests = {f"{name} = ?": getattr(query, name) for name in ("id", "part_id", "line", "model", "verdict")}
        tests |= {
            "time >= ?": query.since and timestamp(query.since),
            "time < ?": query.until and timestamp(query.until),
        }
        tests = {test: value for test, value in tests.items() if value is not None}
        select = (
            f"SELECT id, bytes, {_NAMES} FROM results LEFT JOIN scans USING (id) "
            f"WHERE {' AND '.join(tests) or 1} ORDER BY id"
        )
        if latest is not None:
            select = f"SELECT * FROM ({select} DESC LIMIT {latest:d}) ORDER BY id"
        for result_id, kept, *values in self._db.execute(select, list(tests.values())):
            record = Record(*values)
            yield Entry(result_id, record, self.scans.find(result_id, record) if kept else None)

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
        if not has_table(self._db, "tickets"):
            return None
        row = self._db.execute("SELECT ticket FROM tickets WHERE id = ?", (result_id,)).fetchone()
        return row[0] if row else None

    def last_id(self) -> int:
        """The highest that was ever given out."""
        return int(self._db.execute("SELECT total(seq) FROM sqlite_sequence WHERE name = 'results'").fetchone()[0])

    def highest_deleted_id(self) -> int:
        """A record above this that is missing was not deleted on purpose."""
        return int(self._db.execute("SELECT highest_id FROM deleted").fetchone()[0])

    def count_like(self, record: Record) -> int:
        """How many records have its signature."""
        select = "SELECT count(*) FROM results INDEXED BY results_by_time WHERE time = ? AND part_id = ? AND line = ?"
        return int(self._db.execute(select, (record.time, record.part_id, record.line)).fetchone()[0])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def apply(self, change: Change, wanted_id: int | None = None) -> tuple[int, Record] | None:
        """In a transaction. Returns the id and the record that it wrote, if it wrote one."""
        known = self._db.execute("SELECT id FROM tickets WHERE ticket = ?", (change.ticket,)).fetchone()
        if known and (earlier := self.record(known[0])):
            return self._correct(known[0], earlier, change)
        if change.record is None:
            return None
        if wanted_id and self.record(wanted_id):
            wanted_id = None
        insert = f"INSERT INTO results (id, {_NAMES}) VALUES (?, {_PLACES})"
        result_id = self._db.execute(insert, (wanted_id, *astuple(change.record))).lastrowid or 0
        if change.ticket:
            self._db.execute("INSERT OR REPLACE INTO tickets VALUES (?, ?)", (result_id, change.ticket))
        return result_id, change.record

    def delete(self, result_ids: Iterable[int]) -> None:
        """In a transaction."""
        for result_id in result_ids:
            self.scans.drop(result_id)
            self._db.execute("DELETE FROM tickets WHERE id = ?", (result_id,))
            self._db.execute("DELETE FROM results WHERE id = ?", (result_id,))
            self._db.execute("UPDATE deleted SET highest_id = max(highest_id, ?)", (result_id,))

    def skip_ids_to(self, result_id: int) -> None:
        with self.transaction():
            if self.last_id() < result_id:
                self._db.execute("DELETE FROM sqlite_sequence WHERE name = 'results'")
                self._db.execute("INSERT INTO sqlite_sequence VALUES ('results', ?)", (result_id,))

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

    def close(self) -> None:
        self._resources.close()

    def _correct(self, result_id: int, earlier: Record, change: Change) -> tuple[int, Record] | None:
        if earlier.cause != UNCONFIRMED:
            return None
        if change.record is None:
            self.delete([result_id])
            return None
        if change.disowns_scan:
            self.scans.drop(result_id)
        record = replace(change.record, time=earlier.time, part_id=earlier.part_id, line=earlier.line)
        self._db.execute(f"UPDATE results SET ({_NAMES}) = ({_PLACES}) WHERE id = ?", (*astuple(record), result_id))
        return result_id, record
