"""Taking records out of a journal, while servers write to it."""

import datetime
import itertools
import os
import shutil
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from flawline.errors import FlawlineError
from flawline_server.journal.database import require_database
from flawline_server.journal.store import Change, Entry, Journal, Query

_BATCH, _PAUSE_S = 200, 0.02
"""A server that wants to write waits for one batch at most."""


@dataclass
class Counts:
    records: int = 0
    scans: int = 0

    def add(self, *, has_scan: bool) -> None:
        self.records += 1
        self.scans += has_scan

    def __str__(self) -> str:
        records = "record" if self.records == 1 else "records"
        scans = "scan" if self.scans == 1 else "scans"
        return f"{self.records} {records} and {self.scans} {scans}"


def archive(folder: Path, destination: Path, until: datetime.datetime | None) -> Counts:
    """Copy to a new journal, under the same ids. It is all on the disk when this returns."""
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise FlawlineError(f"{destination} is not an empty folder: choose a new one, so that nothing is overwritten")
    counts = Counts()
    with closing(Journal(folder)) as journal, closing(Journal(destination, create=True)) as copy:
        for batch in itertools.batched(journal.find(Query(until=until)), _BATCH, strict=False):
            with copy.transaction():
                for entry in batch:
                    copy.apply(Change(entry.record, journal.ticket(entry.id)), entry.id)
                    counts.add(has_scan=_copy_scan(entry, journal, copy))
                    copy.copy_related_rows(journal, entry.id, entry.id)
        with copy.transaction():
            copy.add_events(journal.events(until))
    for synced in (destination / "scans", destination, destination.absolute().parent):
        _sync(synced)
    return counts


def prune(folder: Path, until: datetime.datetime) -> Counts:
    require_database(folder)
    with closing(Journal(folder, create=True)) as journal, closing(Journal(folder)) as snapshot:
        return _delete(journal, snapshot, until)


def prune_archived(folder: Path, destination: Path) -> Counts:
    """Only what the archive holds, as it is read back from there."""
    with closing(Journal(folder, create=True)) as journal, closing(Journal(destination)) as copy:
        return _delete(journal, copy, until=None)


def _copy_scan(entry: Entry, journal: Journal, copy: Journal) -> bool:
    """Returns whether there was one."""
    if entry.scan is None:
        return False
    path = copy.scans.path(entry.id, entry.scan.suffix)
    try:
        shutil.copyfile(entry.scan, path)
    except FileNotFoundError:
        if entry.scan.exists():
            raise
        # The quota has just taken it.
        return False
    _sync(path)
    copy.scans.register(entry.id, path.stat().st_size, journal.scans.mask_runs(entry.id))
    return True


def _delete(journal: Journal, listed: Journal, until: datetime.datetime | None) -> Counts:
    """Delete from `journal` what `listed` has before that time. A record that has changed since then stays."""
    counts = Counts()
    for batch in itertools.batched(listed.find(Query(until=until)), _BATCH, strict=False):
        with journal.transaction():
            for entry in batch:
                now = journal.entry(entry.id)
                if now is None:
                    continue
                was_corrected = now.record != entry.record
                got_scan = now.scan is not None and entry.scan is None
                got_opinion = set(journal.opinions(entry.id)) - set(listed.opinions(entry.id))
                if not (was_corrected or got_scan or got_opinion):
                    journal.delete(entry.id)
                    counts.add(has_scan=now.scan is not None)
        time.sleep(_PAUSE_S)
    with journal.transaction():
        journal.delete_events(listed.events(until))
    return counts


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
