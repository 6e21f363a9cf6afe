"""Opening the journal's SQLite database. docs/journal.md has the format."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from flawline.errors import FlawlineError

FORMAT_VERSION = 1
DATABASE = "journal.sqlite"
LOG, LOG_INDEX = f"{DATABASE}-wal", f"{DATABASE}-shm"
_APPLICATION_ID = int.from_bytes(b"Flaw")
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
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
CREATE TABLE IF NOT EXISTS tickets (id INTEGER PRIMARY KEY REFERENCES results, ticket TEXT NOT NULL UNIQUE);
CREATE TABLE IF NOT EXISTS deleted (highest_id INTEGER NOT NULL);
INSERT INTO deleted SELECT 0 WHERE NOT EXISTS (SELECT * FROM deleted);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class JournalFormatError(FlawlineError):
    """The file must not be written to."""


def open_to_write(folder: Path, stack: ExitStack) -> sqlite3.Connection:
    """Creates what is missing. `stack` closes it."""
    (folder / "scans").mkdir(parents=True, exist_ok=True)
    database = _connect(folder / DATABASE, "mode=rwc", stack)
    database.execute("PRAGMA synchronous = FULL")
    if not has_table(database, "deleted"):
        database.executescript(_SCHEMA)
    return database


def open_to_read(folder: Path, stack: ExitStack) -> sqlite3.Connection:
    """Needs no right to write. `stack` closes it."""
    path = require_database(folder)
    if not (folder / LOG).exists():
        # SQLite makes a log even to read. Only a connection that may write removes it again.
        writable = os.access(folder, os.W_OK) and os.access(path, os.W_OK)
        return _connect(path, "mode=rw" if writable else "immutable=1", stack)
    try:
        return _connect(path, "mode=ro", stack)
    except sqlite3.OperationalError:
        # The log holds records, and SQLite cannot read it without writing an index beside it.
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name in (DATABASE, LOG):
            shutil.copyfile(folder / name, copy / name)
        return _connect(copy / DATABASE, "mode=rw", stack)


def has_table(database: sqlite3.Connection, name: str) -> bool:
    """The last two are optional in the format. Whoever writes adds them."""
    return bool(database.execute("SELECT 1 FROM sqlite_schema WHERE name = ?", (name,)).fetchone())


def require_database(folder: Path) -> Path:
    if not (folder / DATABASE).is_file():
        raise FlawlineError(f"there is no journal in {folder}: name the server's with --journal")
    return folder / DATABASE


def _connect(path: Path, access: str, stack: ExitStack) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{access}"
    database = stack.enter_context(
        closing(sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False))
    )
    try:
        owner, version, tables = database.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError as error:
        raise JournalFormatError(f"{path} is damaged or not a journal: {error}") from error
    if (tables or access != "mode=rwc") and owner != _APPLICATION_ID:
        raise JournalFormatError(f"{path} is not a Flawline journal")
    if version > FORMAT_VERSION:
        raise JournalFormatError(
            f"{path} has format version {version}, but this release reads {FORMAT_VERSION}: upgrade Flawline"
        )
    return database
