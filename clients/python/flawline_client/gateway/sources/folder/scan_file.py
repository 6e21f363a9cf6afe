"""Telling a file that is still being written from one that another scan has overwritten."""

import errno
import os
import time
from enum import Enum, auto
from pathlib import Path

import numpy as np

from flawline.scan import MAX_PIXELS

_HEADER_BYTES = 512
"""A writer may go back and fill these in."""
_BLANK_BYTES = 2048
"""A header and a palette. A file that has only zeros after them is black."""
_BLACK_S = 0.05
_MOST_BYTES = 8 * MAX_PIXELS


class FileChange(Enum):
    NONE = auto()
    GREW = auto()
    """It has all that it had, and more."""
    OVERWRITTEN = auto()


def version_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class ScanFile:
    """One name in the camera's folder, with the bytes that it had at the latest look."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.status: os.stat_result | None = None
        self.content: bytes | None = None
        self.problem: OSError | None = None
        """Why it cannot be read now."""
        self.changed_at = self.read_at = time.monotonic()
        self._is_unread = True

    def refresh(self, *, thoroughly: bool = False) -> FileChange:
        """`thoroughly` reads it even if its size and times are the same, which a share's cache may pretend."""
        earlier, self.problem = self.status, None
        try:
            self.status = status = self.path.stat()
        except OSError as error:
            self.problem = error
            return FileChange.NONE
        has_moved = earlier is None or version_of(status) != version_of(earlier)
        if not (has_moved or thoroughly or self._is_unread):
            return FileChange.NONE
        self.read_at = time.monotonic()
        try:
            content, self._is_unread = _read(self.path), False
        except OSError as error:
            content, self._is_unread, self.problem = None, True, error
        is_another = earlier is not None and _is_another(status, earlier, is_read=None not in (content, self.content))
        change = self._compare(content, has_moved=has_moved, is_another=is_another)
        if content is not None or change is FileChange.OVERWRITTEN:
            self.content = content
        if change is not FileChange.NONE:
            self.changed_at = self.read_at
        return change

    def _compare(self, content: bytes | None, *, has_moved: bool, is_another: bool) -> FileChange:
        if content is not None and content == self.content:
            return FileChange.NONE
        if is_another:
            return FileChange.OVERWRITTEN
        if content is None or self.content is None:
            return FileChange.GREW if has_moved else FileChange.NONE
        # A black frame has the bytes of a file whose room has only been reserved, but it stays so for a while.
        was_black = _is_black(self.content) and self.read_at - self.changed_at > _BLACK_S
        return FileChange.GREW if _extends(content, self.content) and not was_black else FileChange.OVERWRITTEN


def _is_another(status: os.stat_result, earlier: os.stat_result, *, is_read: bool) -> bool:
    """Where its bytes can be compared, a file may shrink: a writer gives back the room that it did not need."""
    return status.st_ino != earlier.st_ino or (status.st_size < earlier.st_size and not is_read)


def _read(path: Path) -> bytes:
    # Opening a file that another program has leased would wait for it.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0))) as file:
        if os.fstat(file.fileno()).st_size > _MOST_BYTES:
            raise OSError(errno.EFBIG, "it is larger than any scan")
        return file.read()


def _extends(content: bytes, earlier: bytes) -> bool:
    """Zeros may have been room that was not yet filled."""
    old, new = np.frombuffer(earlier, np.uint8), np.frombuffer(content, np.uint8)
    if old[len(new) :].any():
        return False
    shared = slice(_HEADER_BYTES, min(len(old), len(new)))
    return not ((old[shared] != new[shared]) & (old[shared] != 0)).any()


def _is_black(content: bytes) -> bool:
    data = np.frombuffer(content, np.uint8)
    return len(data) > _BLANK_BYTES and bool(data[0]) and not data[_BLANK_BYTES:].any()
