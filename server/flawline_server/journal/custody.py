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
from operator import itemgetter
from pathlib import Path

from flawline_server.journal.database import DATABASE, LOG, LOG_INDEX, JournalFormatError
from flawline_server.journal.record import Record
from flawline_server.journal.store import Change, Journal, Query

_REMEMBERED = 10_000
"""Records that stay in memory, for a database that is overwritten where it lies."""
_log = logging.getLogger(__name__)


class Custody:
    """SQLite goes on writing to a file that has been taken away, and says nothing. This looks before each write."""

    def __init__(self, folder: Path, on_loss: Callable[[], None]) -> None:
        self._folder, self._on_loss = folder, on_loss
        self._journal: Journal | None = None
        self._files: dict[str, tuple[int, int] | None] = {}
        self._left_as: tuple[int, int] | None = None
        self._written: collections.deque[tuple[int, Change]] = collections.deque(maxlen=_REMEMBERED)
        self._reported = False

    def journal(self) -> Journal:
        """The journal that is in the folder now, with every record that this server can still reach."""
        if self._journal and self._files == self._identities() and self._left_as == self._version():
            return self._journal
        with self._locked():
            if self._journal and self._files[DATABASE] != self._identity(DATABASE):
                self._report("moved, deleted or replaced")
                self._adopt(self._rescue(self._journal))
            else:
                self._reopen()
        assert self._journal
        self._reported = False
        return self._journal

    def apply(self, changes: list[Change]) -> list[tuple[int, Record] | None]:
        """All or none."""
        journal = self.journal()
        try:
            with journal.transaction():
                written = [journal.apply(change) for change in changes]
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                with self._locked():
                    if self._files[DATABASE] == self._identity(DATABASE):
                        self._set_aside(error)
            raise
        for change, found in zip(changes, written, strict=True):
            if found:
                self._written.append((found[0], Change(found[1], change.ticket)))
        return written

    def settle(self) -> None:
        """Call after writing. Any later change to the database's file is then somebody else's."""
        # The log must not be written into a file that has just been overwritten.
        if self._journal and not self._has_shrunk():
            self._journal.checkpoint()
            self._left_as = self._version()
            # What has been pruned must not be put back.
            deleted_id = self._journal.highest_deleted_id()
            while self._written and (oldest := self._written[0][0]) <= deleted_id and not self._journal.record(oldest):
                self._written.popleft()

    def close(self) -> None:
        if self._journal:
            self._journal.close()

    def _adopt(self, journal: Journal) -> None:
        self._journal, self._files, self._left_as = journal, self._identities(), None
        self.settle()

    def _reopen(self) -> None:
        """Another program has written to the file. As a rule it is a second server, or `flawline prune`."""
        running = bool(self._files)
        if self._journal and self._has_shrunk():
            self._detach()
        self._let_go()
        journal = self._open_or_set_aside() if running else Journal(self._folder, create=True)
        try:
            if self._written and not _descends_from(journal, *max(self._written, key=itemgetter(0))):
                self._report("overwritten")
                _merge(self._written, journal, None)
                # Their ids may have changed.
                self._written.clear()
        except BaseException:
            journal.close()
            raise
        self._adopt(journal)

    def _rescue(self, old: Journal) -> Journal:
        """The old database is still open, wherever it is now."""
        # SQLite would lay the old database's log over whichever file has its name.
        self._remove_own_log()
        path, is_sound = self._folder / DATABASE, old.is_sound()
        if is_sound:
            old.checkpoint()
        is_whole = is_sound and old.last_id() >= max(map(itemgetter(0), self._written), default=0)
        if is_whole and not path.exists():
            partial = path.with_suffix(".partial")
            partial.unlink(missing_ok=True)
            old.copy_database(partial)
            partial.replace(path)
            journal = Journal(self._folder, create=True)
        else:
            journal = self._open_or_set_aside()
            try:
                if is_sound:
                    _merge(((e.id, Change(e.record, old.ticket(e.id))) for e in old.find(Query())), journal, old)
                _merge(self._written, journal, None)
            except BaseException:
                journal.close()
                raise
            # Their ids may have changed.
            self._written.clear()
        journal.scans.forget_missing()
        old.close()
        return journal

    def _has_shrunk(self) -> bool:
        """Writing records never makes the file smaller."""
        version = self._version()
        return bool(version and self._left_as and version[0] < self._left_as[0])

    def _detach(self) -> None:
        """Put a copy of the file in its place, which no open connection and no old log can spoil."""
        assert self._journal
        path = self._folder / DATABASE
        shutil.copyfile(path, partial := path.with_suffix(".partial"))
        self._remove_own_log()
        partial.replace(path)
        self._journal.close()
        self._journal = None

    def _let_go(self) -> None:
        if self._journal:
            lost_its_log = self._files != self._identities()
            if lost_its_log:
                self._report("parted from its write-ahead log")
                self._journal.checkpoint()
            self._journal.close()
            self._journal = None
            if lost_its_log:
                self._remove_own_log()

    def _open_or_set_aside(self) -> Journal:
        try:
            return Journal(self._folder, create=True)
        except JournalFormatError as error:
            self._set_aside(error)
            return Journal(self._folder, create=True)

    def _set_aside(self, error: Exception) -> None:
        name = f"refused-{datetime.datetime.now():%Y%m%d-%H%M%S.%f}.sqlite"
        _log.error("Renaming the journal's database to %s: %s", name, error)
        for ending in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                (self._folder / f"{DATABASE}{ending}").rename(self._folder / f"{name}{ending}")

    def _remove_own_log(self) -> None:
        for name in (LOG, LOG_INDEX):
            if self._identity(name) == self._files[name]:
                (self._folder / name).unlink(missing_ok=True)

    def _report(self, what: str) -> None:
        if not self._reported:
            advice = "To take records out, use `flawline archive` or `flawline prune`"
            _log.error("The journal in %s was %s, and its records are being put back. %s", self._folder, what, advice)
            self._on_loss()
        self._reported = True

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Servers that share the journal mend it in turn."""
        self._folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _identities(self) -> dict[str, tuple[int, int] | None]:
        return {name: self._identity(name) for name in (DATABASE, LOG, LOG_INDEX)}

    def _identity(self, name: str) -> tuple[int, int] | None:
        status = self._status(name)
        return status and (status.st_dev, status.st_ino)

    def _version(self) -> tuple[int, int] | None:
        status = self._status(DATABASE)
        return status and (status.st_size, status.st_ctime_ns)

    def _status(self, name: str) -> os.stat_result | None:
        try:
            return (self._folder / name).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None


def _descends_from(journal: Journal, result_id: int, change: Change) -> bool:
    """Whether it has this record, or had it until it was pruned."""
    assert change.record
    if found := journal.record(result_id):
        return found.signature() == change.record.signature()
    return journal.highest_deleted_id() >= result_id


def _merge(changes: Iterable[tuple[int, Change]], journal: Journal, source: Journal | None) -> None:
    """Add the records that `journal` lacks, under their old ids where those are free."""
    if source:
        journal.skip_ids_to(source.last_id())
    previous, alike = "", 0
    with journal.transaction():
        for old_id, change in changes:
            assert change.record
            # Sections of one web can have the same time.
            signature = change.record.signature()
            previous, alike = signature, alike + 1 if signature == previous else 1
            if not change.ticket and journal.count_like(change.record) >= alike:
                continue
            if (written := journal.apply(change, old_id)) and (scan := journal.scans.find(old_id, change.record)):
                # If the old id was taken, the file follows its record to the new one.
                scan = scan.rename(journal.scans.path(written[0]))
                journal.scans.enlist(written[0], scan.stat().st_size, source.scans.mask_runs(old_id) if source else b"")
