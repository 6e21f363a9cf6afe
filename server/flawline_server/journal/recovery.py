"""Keeping a running server's journal whole when its files are moved, deleted or replaced."""

import collections
import datetime
import fcntl
import logging
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from flawline_server.journal.database import DATABASE, LOG, LOG_INDEX, JournalFormatError, NewerFormatError
from flawline_server.journal.record import Record
from flawline_server.journal.store import Change, Journal, Query

_REMEMBERED = 10_000
"""Records that stay in memory, for a database that is overwritten where it lies."""
_log = logging.getLogger(__name__)


class _Written(NamedTuple):
    id: int
    record: Record
    ticket: str | None


class _FileState(NamedTuple):
    size: int
    changed_ns: int


class RecoveringJournal:
    """SQLite goes on writing to a file that has been taken away, and says nothing. This looks before each write."""

    def __init__(self, folder: Path, on_loss: Callable[[], None]) -> None:
        self._folder, self._path, self._on_loss = folder, folder / DATABASE, on_loss
        self._journal: Journal | None = None
        self._opened_inodes: dict[str, tuple[int, int] | None] = {}
        """Of the database and its log, by name. Another inode under the same name is another file."""
        self._state_after_writing: _FileState | None = None
        self._recent: collections.deque[_Written] = collections.deque(maxlen=_REMEMBERED)
        self._loss_is_reported = False

    def current(self) -> Journal:
        """The journal that is in the folder now, with every record that this server can still reach."""
        if self._journal and self._opened_inodes == self._inodes() and self._state_after_writing == self._state():
            return self._journal
        with self._folder_lock():
            if self._journal and not self._is_in_place(DATABASE):
                self._report_loss("moved, deleted or replaced")
                journal = self._rescue(self._journal)
            else:
                journal = self._reopen()
            self._journal, self._opened_inodes, self._state_after_writing = journal, self._inodes(), None
            self.checkpoint()
        self._loss_is_reported = False
        return journal

    def apply(self, changes: list[Change]) -> list[tuple[int, Record] | None]:
        """All or none."""
        journal = self.current()
        try:
            with journal.transaction():
                written = [journal.apply(change) for change in changes]
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                with self._folder_lock():
                    if self._is_in_place(DATABASE):
                        self._set_aside(error)
            raise
        for change, id_and_record in zip(changes, written, strict=True):
            if id_and_record:
                self._recent.append(_Written(*id_and_record, change.ticket))
        return written

    def checkpoint(self) -> None:
        """Call after writing. Any later change to the database's file is then somebody else's."""
        # The log must not be written into a file that has just been overwritten.
        if self._journal is None or self._has_shrunk():
            return
        self._journal.checkpoint()
        self._state_after_writing = self._state()
        self._forget_pruned(self._journal)

    def close(self) -> None:
        if self._journal:
            self._journal.close()

    def _forget_pruned(self, journal: Journal) -> None:
        """What has been pruned must not be put back."""
        deleted_id = journal.highest_deleted_id()
        while self._recent and self._recent[0].id <= deleted_id and not journal.record(self._recent[0].id):
            self._recent.popleft()

    # The same file, which another program has written to

    def _reopen(self) -> Journal:
        """As a rule the other program is a second server, or `flawline prune`."""
        is_first_opening = not self._opened_inodes
        self._close_changed_database()
        try:
            journal = Journal(self._folder, create=True)
        except JournalFormatError as error:
            # If a later release that shares the folder has upgraded it, renaming it would take it from that server.
            if is_first_opening or isinstance(error, NewerFormatError):
                raise
            journal = self._start_afresh(error)
        with _closed_on_error(journal):
            if self._recent and not _has_or_pruned(journal, max(self._recent, key=lambda written: written.id)):
                self._report_loss("overwritten")
                self._put_back_recent(journal)
        return journal

    def _close_changed_database(self) -> None:
        if self._journal is None:
            return
        lost_its_log = False
        if self._has_shrunk():
            # It was overwritten. A copy takes its place, which no open connection and no old log can spoil.
            partial = self._path.with_suffix(".partial")
            shutil.copyfile(self._path, partial)
            self._remove_own_log()
            partial.replace(self._path)
        elif self._opened_inodes != self._inodes():
            lost_its_log = True
            self._report_loss("parted from its write-ahead log")
            self._journal.checkpoint()
        self._journal.close()
        self._journal = None
        if lost_its_log:
            self._remove_own_log()

    # Another file, or none

    def _rescue(self, old: Journal) -> Journal:
        """The old database is still open, wherever it is now."""
        # SQLite would lay the old database's log over whichever file has its name.
        self._remove_own_log()
        is_sound = old.is_sound()
        if is_sound:
            old.checkpoint()
        last_written_id = max((written.id for written in self._recent), default=0)
        is_whole = is_sound and old.last_id() >= last_written_id
        if is_whole and not self._path.exists():
            partial = self._path.with_suffix(".partial")
            partial.unlink(missing_ok=True)
            old.copy_database(partial)
            partial.replace(self._path)
            journal = Journal(self._folder, create=True)
        else:
            try:
                journal = Journal(self._folder, create=True)
            except JournalFormatError as error:
                journal = self._start_afresh(error)
            with _closed_on_error(journal):
                if is_sound:
                    _merge_journal(old, journal)
                self._put_back_recent(journal)
        journal.scans.forget_missing()
        old.close()
        return journal

    def _put_back_recent(self, journal: Journal) -> None:
        with journal.transaction():
            _merge_records(self._recent, journal, source=None)
        # Their ids may have changed.
        self._recent.clear()

    def _start_afresh(self, error: Exception) -> Journal:
        self._set_aside(error)
        return Journal(self._folder, create=True)

    def _set_aside(self, error: Exception) -> None:
        name = f"refused-{datetime.datetime.now():%Y%m%d-%H%M%S.%f}.sqlite"
        _log.error("Renaming the journal's database to %s: %s", name, error)
        for ending in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                (self._folder / f"{DATABASE}{ending}").rename(self._folder / f"{name}{ending}")

    def _report_loss(self, what: str) -> None:
        if not self._loss_is_reported:
            advice = "To take records out, use `flawline archive` or `flawline prune`"
            _log.error("The journal in %s was %s, and its records are being put back. %s", self._folder, what, advice)
            self._on_loss()
        self._loss_is_reported = True

    # The files in the folder

    @contextmanager
    def _folder_lock(self) -> Iterator[None]:
        """Servers that share the journal mend it in turn."""
        self._folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _remove_own_log(self) -> None:
        for name in (LOG, LOG_INDEX):
            if self._is_in_place(name):
                (self._folder / name).unlink(missing_ok=True)

    def _has_shrunk(self) -> bool:
        """Writing records never makes the file smaller."""
        before, now = self._state_after_writing, self._state()
        return before is not None and now is not None and now.size < before.size

    def _is_in_place(self, name: str) -> bool:
        return self._inode(name) == self._opened_inodes[name]

    def _inodes(self) -> dict[str, tuple[int, int] | None]:
        return {name: self._inode(name) for name in (DATABASE, LOG, LOG_INDEX)}

    def _inode(self, name: str) -> tuple[int, int] | None:
        status = _status(self._folder / name)
        return (status.st_dev, status.st_ino) if status else None

    def _state(self) -> _FileState | None:
        status = _status(self._path)
        return _FileState(status.st_size, status.st_ctime_ns) if status else None


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError, NotADirectoryError:
        return None


@contextmanager
def _closed_on_error(journal: Journal) -> Iterator[None]:
    try:
        yield
    except BaseException:
        journal.close()
        raise


def _has_or_pruned(journal: Journal, written: _Written) -> bool:
    if found := journal.record(written.id):
        return found.signature() == written.record.signature()
    return journal.highest_deleted_id() >= written.id


def _merge_journal(source: Journal, journal: Journal) -> None:
    journal.skip_ids_to(source.last_id())
    records = (_Written(entry.id, entry.record, source.ticket(entry.id)) for entry in source.find(Query()))
    with journal.transaction():
        _merge_records(records, journal, source)
        journal.add_events(source.events())


def _merge_records(records: Iterable[_Written], journal: Journal, source: Journal | None) -> None:
    """Add what `journal` lacks. `source` has the masks and the related rows, unless the records come from memory."""
    previous_signature, earlier_alike = "", 0
    for old in records:
        # Sections of one web can have the same time. They follow each other, and only their order tells them apart.
        signature = old.record.signature()
        earlier_alike = earlier_alike + 1 if signature == previous_signature else 0
        previous_signature = signature

        alike_ids = [] if old.ticket else journal.ids_like(old.record)
        is_present = earlier_alike < len(alike_ids)
        result_id = alike_ids[earlier_alike] if is_present else _put_back(old, journal, source)
        # Even a record that a backup has may have been reviewed since.
        if source and result_id:
            journal.copy_related_rows(source, old.id, result_id)


def _put_back(old: _Written, journal: Journal, source: Journal | None) -> int | None:
    """Under its old id if that is free. Returns the id that it has now."""
    written = journal.apply(Change(old.record, old.ticket), old.id)
    if written is None:
        # Its ticket has a final record already.
        return journal.id_of_ticket(old.ticket)
    result_id, _ = written
    if scan := journal.scans.find(old.id, old.record):
        # If the old id was taken, the file follows its record to the new one.
        scan = scan.rename(journal.scans.path(result_id, scan.suffix))
        journal.scans.register(result_id, scan.stat().st_size, source.scans.mask_runs(old.id) if source else b"")
    return result_id
