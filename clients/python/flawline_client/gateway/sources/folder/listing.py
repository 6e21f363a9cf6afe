"""Noticing new files in a folder, however many old ones lie there.

It is polled, because network shares send no events.
"""

import itertools
import os
import time
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG

from flawline.images import is_image_name

_TICK_S = 0.02
"""Changes that are closer together than this may leave a folder with the same time stamp."""
_REST_FACTOR = 9
"""Between two listings that no change calls for, this many times as long passes as one takes."""
_NAMES_A_SAMPLE = 1000
"""A long listing reads the folder's time stamp again after so many names."""
_REMEMBERED_FILES = 200_000

Identity = tuple[int, int, int]
"""A file's inode, size and time of change, all of which a rename keeps."""


@dataclass(frozen=True)
class Look:
    """What was new. Those files appeared between `earliest` and `latest`, and none from before `until` is missing."""

    new: list[str]
    earliest: float
    latest: float
    until: float
    is_other_folder: bool = False


class Listing:
    """Listing 50,000 files takes long, so the folder's own time stamp says when it is needed, and when a file came."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: set[str] = set()
        self._seen: dict[Identity, None] = {}
        self._stamp = self._listed_stamp = self._read_stamp()
        self._stamp_tells = True
        """False once a file has come without a change of the stamp."""
        self._changes: list[tuple[float, float]] = []
        """Between which times the stamp changed, where the latest listing may not show it."""
        self._sampled_at = self._changed_at = self._listed_at = self._until = time.monotonic()
        self._listing_s = 0.0

    def start(self) -> list[str]:
        """Takes what is there as old. Returns those files, the latest last."""
        self._names = self._list()
        changed_ns = {name: status.st_mtime_ns for name in self._names if (status := self._remember(name))}
        return sorted(changed_ns, key=changed_ns.__getitem__)

    def look(self) -> Look:
        """Raises OSError while the folder is away."""
        began = time.monotonic()
        self._sample()
        may_hide_a_change = self._listed_at < self._changed_at + _TICK_S
        has_rested = began >= self._listed_at + (1 + _REST_FACTOR) * self._listing_s
        if self._stamp_tells and not (self._changes or may_hide_a_change or has_rested):
            self._until = began
            return Look([], began, began, began)
        changes_before, names = len(self._changes), self._list()
        new = [name for name in sorted(names - self._names) if self._is_new(name)]
        if new and not (self._changes or may_hide_a_change):
            # A share may answer with a stamp from its cache.
            self._stamp_tells = False
        earliest, latest = self._listed_at, self._sampled_at
        if self._changes and self._stamp_tells:
            earliest, latest = self._changes[0][0], self._changes[-1][1]
        # The time that the looks themselves take is not held against a file.
        earliest = min(earliest + _TICK_S + min(self._listing_s, 5 * _TICK_S), latest)
        is_other_folder = self._stamp[:2] != self._listed_stamp[:2]
        self._names, self._listed_stamp, self._changes = names, self._stamp, self._changes[changes_before:]
        self._until, self._listed_at, self._listing_s = began, began, self._sampled_at - began
        return Look(new, earliest, latest, began, is_other_folder)

    def move(self, name: str, destination: Path) -> None:
        """The change that this makes to the folder says nothing about when a new file came."""
        self._sample()
        changes = len(self._changes)
        # Not with its parents: a folder that has just gone must not be made anew.
        destination.parent.parent.mkdir(exist_ok=True)
        destination.parent.mkdir(exist_ok=True)
        (self._folder / name).rename(destination)
        # The name's next file is new, even if no listing falls between.
        self._names.discard(name)
        self._sample()
        del self._changes[changes:]

    def note(self, status: os.stat_result) -> bool:
        """Returns False for a file that has been seen as it is now, under any name."""
        identity = status.st_ino, status.st_size, status.st_mtime_ns
        is_new = identity not in self._seen
        self._seen[identity] = None
        if len(self._seen) > _REMEMBERED_FILES + len(self._names):
            self._seen = dict.fromkeys(list(self._seen)[_REMEMBERED_FILES // 2 :])
        return is_new

    def _is_new(self, name: str) -> bool:
        status = self._status(name)
        # A file that cannot be asked about, or is gone again, has still been a scan.
        return is_image_name(name) and (status is None or (S_ISREG(status.st_mode) and self.note(status)))

    def _remember(self, name: str) -> os.stat_result | None:
        status = self._status(name)
        if status is None or not S_ISREG(status.st_mode):
            return None
        self.note(status)
        return status

    def _status(self, name: str) -> os.stat_result | None:
        try:
            return (self._folder / name).stat() if is_image_name(name) else None
        except OSError:
            return None

    def _list(self) -> set[str]:
        names = set[str]()
        with os.scandir(self._folder) as entries:
            while some := [entry.name for entry in itertools.islice(entries, _NAMES_A_SAMPLE)]:
                names.update(some)
                self._sample()
        self._sample()
        return names

    def _sample(self) -> None:
        began, stamp = time.monotonic(), self._read_stamp()
        if stamp != self._stamp:
            self._stamp, self._changed_at = stamp, time.monotonic()
            self._changes.append((self._sampled_at, self._changed_at))
        self._sampled_at = began

    def _read_stamp(self) -> tuple[int, ...]:
        status = self._folder.stat()
        return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
