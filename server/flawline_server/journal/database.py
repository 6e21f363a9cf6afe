"""Opening the journal's SQLite database, to write or only to read."""

import logging
import os
import shutil
import sqlite3
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from flawline.errors import FlawlineError
from flawline_server.journal import schema

DATABASE = "journal.sqlite"
LOG, LOG_INDEX = f"{DATABASE}-wal", f"{DATABASE}-shm"
_MIGRATION_WAIT_S, _RETRY_S = 600, 0.05
_log = logging.getLogger(__name__)


class JournalFormatError(FlawlineError):
    """The file must not be written to."""


class NewerFormatError(JournalFormatError):
    """The file is a sound journal, and a later release may be using it."""


def open_to_write(folder: Path, stack: ExitStack) -> sqlite3.Connection:
    """Creates what is missing, and upgrades an older format. `stack` closes it."""
    (folder / "scans").mkdir(parents=True, exist_ok=True)
    database = _connect(folder / DATABASE, "mode=rwc", stack)
    database.execute("PRAGMA synchronous = FULL")
    version = schema.format_version(database)
    if version < schema.FORMAT_VERSION:
        _migrate_in_turn(database)
        if version:
            _log.info("The journal in %s was upgraded from format %d to %d", folder, version, schema.FORMAT_VERSION)
    return database


def open_to_read(folder: Path, stack: ExitStack) -> sqlite3.Connection:
    """Needs no right to write, and changes no format. `stack` closes it."""
    database = _connect_to_read(folder, stack)
    if schema.format_version(database) < schema.FORMAT_VERSION:
        schema.present_as_migrated(database)
    return database


def require_database(folder: Path) -> Path:
    if not (folder / DATABASE).is_file():
        raise FlawlineError(f"there is no journal in {folder}: name the server's with --journal")
    return folder / DATABASE


def _migrate_in_turn(database: sqlite3.Connection) -> None:
    """SQLite's own wait is shorter than another process's migration can be, and does not cover the change to WAL."""
    give_up_at = time.monotonic() + _MIGRATION_WAIT_S
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL").fetchall()
            schema.migrate(database)
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > give_up_at:
                raise
        time.sleep(_RETRY_S)


def _connect_to_read(folder: Path, stack: ExitStack) -> sqlite3.Connection:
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


def _connect(path: Path, access: str, stack: ExitStack) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{access}"
    database = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
    stack.enter_context(closing(database))
    _check_format(database, path, may_be_empty=access == "mode=rwc")
    return database


def _check_format(database: sqlite3.Connection, path: Path, *, may_be_empty: bool) -> None:
    try:
        owner, version, tables = database.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
    except sqlite3.OperationalError:
        # A lock or a missing right says nothing about the file's contents.
        raise
    except sqlite3.DatabaseError as error:
        raise JournalFormatError(f"{path} is damaged or not a journal: {error}") from error
    is_new = may_be_empty and not tables
    if owner != schema.APPLICATION_ID and not is_new:
        raise JournalFormatError(f"{path} is not a Flawline journal")
    if version > schema.FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format version {version}, but this release reads {schema.FORMAT_VERSION}: upgrade Flawline"
        )
