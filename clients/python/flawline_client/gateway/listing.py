"""Noticing new files in a folder, however many old ones lie there.

It is polled, because network shares send no events.
"""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG

from flawline.images import is_image_name

_TICK_S = 0.02
"""Changes that are closer together than this may leave a folder with the same time stamp."""
_REST = 9
"""Between two listings that no change calls for, this many times as long passes as one takes."""
_REMEMBERED_FILES = 200_000

Identity = tuple[int, int, int]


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
        self._stamp: tuple[int, ...] = ()
        self._stamp_tells = True
        self._stamped_at = self._listed_at = self._until = self._listing_s = 0.0

    def start(self) -> list[str]:
        """Takes what is there as old. Returns those files, the latest last."""
        self._until = self._listed_at = self._stamped_at = time.monotonic()
        self._stamp, self._names = self._read_stamp(), self._list()
        changed_ns = {name: status.st_mtime_ns for name in self._names if (status := self._remember(name))}
        return sorted(changed_ns, key=changed_ns.__getitem__)

    def look(self) -> Look:
        """Raises OSError while the folder is away."""
        began, stamp, stamped = time.monotonic(), self._read_stamp(), time.monotonic()
        is_other_folder, is_changed = stamp[:2] != self._stamp[:2], stamp != self._stamp
        may_hide_a_change = self._listed_at < self._stamped_at + _TICK_S
        has_rested = began >= self._listed_at + (1 + _REST) * self._listing_s
        if self._stamp_tells and not (is_changed or may_hide_a_change or has_rested):
            self._until = began
            return Look([], began, began, began)
        names = self._list()
        listed, stood_still = time.monotonic(), self._read_stamp() == stamp
        new = [name for name in sorted(names - self._names) if self._is_new(name)]
        # The time that the looks themselves take is not held against a file.
        earliest, latest = self._until + _TICK_S + min(self._listing_s, 5 * _TICK_S), listed
        if new and stood_still and not (is_changed or may_hide_a_change):
            # A share may answer with a stamp from its cache.
            self._stamp_tells, earliest = False, min(earliest, self._listed_at + _TICK_S)
        elif stood_still and is_changed and self._stamp_tells:
            latest = stamped
        if is_changed:
            self._stamped_at = stamped
        self._stamp, self._names = stamp, names
        self._until, self._listed_at, self._listing_s = began, began, listed - began
        return Look(new, min(earliest, latest), latest, began, is_other_folder)

    def note(self, status: os.stat_result) -> bool:
        """Returns False for a file that has been seen as it is now, under any name."""
        identity = status.st_ino, status.st_size, status.st_mtime_ns
        is_new = identity not in self._seen
        self._seen[identity] = None
        if len(self._seen) > _REMEMBERED_FILES + len(self._names):
            self._seen = dict.fromkeys(list(self._seen)[_REMEMBERED_FILES // 2 :])
        return is_new

    def forget(self, name: str) -> None:
        """The gateway has moved this file away, so the name's next file is new even if no listing falls between."""
        self._names.discard(name)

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
        return set(os.listdir(self._folder))  # noqa: PTH208 - paths are too slow to make so often

    def _read_stamp(self) -> tuple[int, ...]:
        status = self._folder.stat()
        return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
