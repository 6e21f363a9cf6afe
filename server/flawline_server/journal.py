"""The journal's files: a SQLite database of results, and the scans that were kept. docs/journal.md has the format."""

import datetime
import json
import sqlite3
from collections.abc import Iterator
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Self

from PIL import Image

from flawline import wire
from flawline.errors import FlawlineError
from flawline.mask import Mask
from flawline.result import Defect, Result, Verdict
from flawline.scan import Pixels
from flawline.v1 import inspection_pb2 as pb

FORMAT_VERSION = 1
DATABASE = "journal.sqlite"
_APPLICATION_ID = int.from_bytes(b"Flaw")
_LISTED_DEFECTS = 100
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS results (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    time TEXT NOT NULL,
    part_id TEXT NOT NULL,
    line TEXT NOT NULL,
    verdict TEXT NOT NULL,
    score REAL,
    threshold REAL,
    model TEXT NOT NULL,
    model_sha256 TEXT NOT NULL,
    backend TEXT NOT NULL,
    latency_ms REAL,
    cause TEXT,
    error TEXT,
    defect_count INTEGER NOT NULL,
    defects TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS results_by_part ON results (part_id);
CREATE INDEX IF NOT EXISTS results_by_verdict ON results (verdict);
CREATE INDEX IF NOT EXISTS results_by_time ON results (time);
CREATE TABLE IF NOT EXISTS scans (id INTEGER PRIMARY KEY REFERENCES results, bytes INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS masks (id INTEGER PRIMARY KEY REFERENCES scans, mask BLOB NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class JournalFormatError(FlawlineError):
    """The file must not be written to."""


@dataclass(frozen=True)
class Record:
    time: str
    part_id: str
    line: str
    verdict: str
    score: float | None
    threshold: float | None
    model: str
    model_sha256: str
    backend: str
    latency_ms: float | None
    cause: str | None
    error: str | None
    defect_count: int
    defects: str
    """JSON: the strongest hundred."""

    @classmethod
    def of(cls, result: Result, line: str, time: datetime.datetime) -> Self:
        listed = [
            {k: v for k, v in vars(defect).items() if v is not None} for defect in result.defects[:_LISTED_DEFECTS]
        ]
        # SQLite stores NaN as NULL.
        return cls(
            time=timestamp(time),
            part_id=result.part_id,
            line=line,
            verdict=result.verdict,
            score=result.score,
            threshold=result.threshold,
            model=result.model,
            model_sha256=result.model_sha256,
            backend=result.backend,
            latency_ms=result.timings_ms.get("total"),
            cause=result.cause,
            error=result.error,
            defect_count=result.defect_count,
            defects=json.dumps(listed),
        )

    def listed_defects(self) -> tuple[Defect, ...]:
        return tuple(Defect(**values) for values in json.loads(self.defects))


COLUMNS = tuple(field.name for field in fields(Record))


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


def timestamp(time: datetime.datetime) -> str:
    """UTC, in a form that sorts as text. A time with no zone is local."""
    return time.astimezone(datetime.UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Journal:
    """Any number of processes may read and write one journal. One thread at a time may use this object."""

    def __init__(self, folder: Path, *, create: bool = False) -> None:
        self._folder, path = folder, folder / DATABASE
        if create:
            (folder / "scans").mkdir(parents=True, exist_ok=True)
        elif not path.is_file():
            raise FlawlineError(f"there is no journal in {folder}: name the server's with --journal")
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            self._check_format(path, create=create)
        except BaseException:
            self._db.close()
            raise

    def add(self, records: list[Record]) -> list[int]:
        """All or none. Returns their ids."""
        insert = f"INSERT INTO results ({', '.join(COLUMNS)}) VALUES ({', '.join('?' * len(COLUMNS))})"
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            return [self._db.execute(insert, astuple(record)).lastrowid or 0 for record in records]

    def keep_scan(self, result_id: int, scan: Pixels, mask: Mask | None, quota_bytes: int) -> int:
        """Make room by dropping the oldest scans. Returns the bytes that are then kept."""
        runs = b"" if mask is None else wire.encode_mask(mask).SerializeToString()
        self.trim(quota_bytes - scan.size - len(runs))
        path = self._scan_path(result_id)
        partial = path.with_suffix(".partial")
        # The row comes first, so that a crash leaves no file that the quota does not count.
        self._db.execute("INSERT INTO scans VALUES (?, ?)", (result_id, scan.size + len(runs)))
        if runs:
            self._db.execute("INSERT INTO masks VALUES (?, ?)", (result_id, runs))
        try:
            # Compressing a scan would take several times longer than inspecting it.
            Image.fromarray(scan).save(partial, "PPM")
            partial.replace(path)
        except OSError:
            self._drop_scan(result_id)
            raise
        return self.kept_bytes()

    def mask(self, result_id: int) -> Mask | None:
        """Kept for as long as the scan is."""
        row = self._db.execute("SELECT mask FROM masks WHERE id = ?", (result_id,)).fetchone()
        return wire.decode_mask(pb.Mask.FromString(row[0])) if row else None

    def kept_bytes(self) -> int:
        return int(self._db.execute("SELECT total(bytes) FROM scans").fetchone()[0])

    def trim(self, most_bytes: int) -> None:
        excess = self.kept_bytes() - most_bytes
        while excess > 0 and (oldest := self._db.execute("SELECT id, bytes FROM scans ORDER BY id LIMIT 1").fetchone()):
            self._drop_scan(oldest[0])
            excess -= oldest[1]

    def find(self, query: Query, latest: int | None = None) -> Iterator[Entry]:
        """The oldest first."""
        tests = {f"{name} = ?": getattr(query, name) for name in ("id", "part_id", "line", "model", "verdict")}
        tests |= {
            "time >= ?": query.since and timestamp(query.since),
            "time < ?": query.until and timestamp(query.until),
        }
        tests = {test: value for test, value in tests.items() if value is not None}
        select = (
            f"SELECT id, bytes, {', '.join(COLUMNS)} FROM results LEFT JOIN scans USING (id) "
            f"WHERE {' AND '.join(tests) or 1} ORDER BY id"
        )
        if latest is not None:
            select = f"SELECT * FROM ({select} DESC LIMIT {latest:d}) ORDER BY id"
        for result_id, kept, *values in self._db.execute(select, list(tests.values())):
            scan = self._scan_path(result_id) if kept else None
            yield Entry(result_id, Record(*values), scan if scan and scan.exists() else None)

    def close(self) -> None:
        self._db.close()

    def _scan_path(self, result_id: int) -> Path:
        return self._folder / "scans" / f"{result_id:010d}.pgm"

    def _drop_scan(self, result_id: int) -> None:
        for suffix in (".pgm", ".partial"):
            self._scan_path(result_id).with_suffix(suffix).unlink(missing_ok=True)
        self._db.execute("DELETE FROM masks WHERE id = ?", (result_id,))
        self._db.execute("DELETE FROM scans WHERE id = ?", (result_id,))

    def _check_format(self, path: Path, *, create: bool) -> None:
        try:
            owner, version, tables = self._db.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
            ).fetchone()
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            raise JournalFormatError(f"{path} is damaged or not a journal: {error}") from error
        if (tables or not create) and owner != _APPLICATION_ID:
            raise JournalFormatError(f"{path} is not a Flawline journal")
        if version > FORMAT_VERSION:
            raise JournalFormatError(
                f"{path} has format version {version}, but this release reads {FORMAT_VERSION}: upgrade Flawline"
            )
        if create:
            self._db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {'' if tables else _SCHEMA}")
