"""Taking records out of a journal, while servers write to it."""

import itertools
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from flawline.errors import FlawlineError
from flawline_server.journal.database import require_database
from flawline_server.journal.store import Change, Entry, Journal, Query

_BATCH, _PAUSE_S = 200, 0.02
"""A server that wants to write waits for one batch at most."""


@dataclass
class Tally:
    records: int = 0
    scans: int = 0

    def add(self, entry: Entry) -> None:
        self.records += 1
        self.scans += entry.scan is not None

    def __str__(self) -> str:
        return f"{self.records} record{'s' * (self.records != 1)} and {self.scans} scan{'s' * (self.scans != 1)}"


def archive(folder: Path, destination: Path, query: Query) -> Tally:
    """Copy to a new journal, under the same ids. It is all on the disk when this returns."""
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise FlawlineError(f"{destination} is not an empty folder: choose a new one, so that nothing is overwritten")
    tally = Tally()
    with closing(Journal(folder)) as journal, closing(Journal(destination, create=True)) as copy:
        for batch in _batches(journal.find(query)):
            with copy.transaction():
                for entry in batch:
                    tally.add(_copy(entry, journal, copy))
    for synced in (destination / "scans", destination, destination.absolute().parent):
        _sync(synced)
    return tally


def prune(folder: Path, query: Query) -> Tally:
    require_database(folder)
    with closing(Journal(folder)) as journal:
        return _delete(folder, journal.find(query))


def prune_archived(folder: Path, destination: Path) -> Tally:
    """Only what the archive holds, as it is read back from there."""
    with closing(Journal(destination)) as copy:
        return _delete(folder, copy.find(Query()))


def _copy(entry: Entry, journal: Journal, copy: Journal) -> Entry:
    copy.apply(Change(entry.record, journal.ticket(entry.id)), entry.id)
    if entry.scan is None:
        return entry
    path = copy.scans.path(entry.id)
    try:
        shutil.copyfile(entry.scan, path)
    except FileNotFoundError:
        if entry.scan.exists():
            raise
        # The quota has just taken it.
        return Entry(entry.id, entry.record, None)
    _sync(path)
    copy.scans.enlist(entry.id, path.stat().st_size, journal.scans.mask_runs(entry.id))
    return entry


def _delete(folder: Path, entries: Iterable[Entry]) -> Tally:
    """An entry that was corrected or got its scan in the meantime stays."""
    tally = Tally()
    with closing(Journal(folder, create=True)) as journal:
        for batch in _batches(entries):
            with journal.transaction():
                for entry in batch:
                    found = list(journal.find(Query(id=entry.id)))
                    if found and found[0].record == entry.record and (entry.scan or not found[0].scan):
                        journal.delete([entry.id])
                        tally.add(found[0])
            time.sleep(_PAUSE_S)
    return tally


def _batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    rest = iter(entries)
    while batch := list(itertools.islice(rest, _BATCH)):
        yield batch


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
