"""Taking scans from the folder that the camera's software writes to."""

import datetime
import logging
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from flawline.errors import FlawlineError
from flawline_client.gateway.gateway import Gateway
from flawline_client.gateway.handshake import MAX_PARTS
from flawline_client.gateway.sources.folder.listing import Listing, Look
from flawline_client.gateway.sources.folder.owned_file import OwnedFile
from flawline_client.gateway.sources.folder.scan_file import FileChange, ScanFile, version_of

DONE, STRAYS = "inspected", "strays"
_POLL_S = 0.002
_SLACK_S = 0.02
"""A look that comes later than this cannot tell when a file was overwritten."""
_MOST_IDLE = 8
"""Of the files that no trigger is waiting for, so many are watched, because the camera may use their names again."""
_FINISHED_S = 1
"""A file that has no verdict is moved once it has stood still for this long."""
_MOVE_AGAIN_S = 0.25
_PLACE = "{part}"
_NUMBER = r"(?<![0-9])([0-9]+)(?![0-9])"
_log = logging.getLogger(__name__)


class NamePattern:
    """A file's name with `{part}` for the number and `*` for anything, such as `cam1_{part}_*.bmp`."""

    def __init__(self, pattern: str) -> None:
        if pattern.count(_PLACE) != 1 or "/" in pattern:
            raise FlawlineError(f"expected a file name with {_PLACE} once, such as cam1_{_PLACE}.bmp, got {pattern!r}")
        expression = re.escape(pattern).replace(re.escape(_PLACE), _NUMBER)
        # Where `*` finds another number when it is greedy than when it is not, the name is ambiguous.
        self._readings = [re.compile(expression.replace(r"\*", star), re.IGNORECASE) for star in (".*", ".*?")]

    def number_in(self, name: str) -> int | None:
        """None if the name does not fit, or fits with more than one number."""
        numbers = {int(match[1]) for reading in self._readings if (match := reading.fullmatch(name))}
        return numbers.pop() if len(numbers) == 1 else None


def watch_folder(
    gateway: Gateway,
    folder: Path,
    stopping: threading.Event,
    bits: int | None = None,
    on_ready: Callable[[], None] = lambda: None,
    names: NamePattern | None = None,
) -> None:
    """Run until `stopping` is set. Files that are already there are never inspected.

    `on_ready` is called once a trigger can be taken, or once it is clear that a running line has to pause first.
    """
    if gateway.handshake.by_number == (names is None):
        raise FlawlineError("give `names` if the gateway was made with `by_number=True`, and only then")
    with ThreadPoolExecutor(2 * MAX_PARTS) as pool:
        watcher = _Watcher(gateway, pool, folder, bits, names)
        patience_ends: float | None = time.monotonic() + gateway.timing.settle_s + 0.5
        while not stopping.wait(_POLL_S):
            watcher.look()
            now = time.monotonic()
            if patience_ends and (gateway.handshake.is_in_step(now) or now >= patience_ends):
                patience_ends = None
                on_ready()
        watcher.finish()


@dataclass(eq=False)
class _Watched:
    file: ScanFile
    goes_to: str | None
    """The subfolder to which it is moved. None for a file that stays, as one that was there before does."""
    owned: OwnedFile | None = None
    move_after: float = 0


class _Watcher:
    def __init__(
        self, gateway: Gateway, pool: Executor, folder: Path, bits: int | None, names: NamePattern | None
    ) -> None:
        self._gateway, self._handshake, self._pool = gateway, gateway.handshake, pool
        self._folder, self._bits, self._names = folder, bits, names
        self._watched: dict[str, _Watched] = {}
        self._is_away = False
        self._handshake.lose_sight(time.monotonic(), "the folder has not been read yet")
        self._listing = Listing(folder)
        for name in self._listing.start()[-_MOST_IDLE:]:
            self._watch_old(name)
        self._followed_at = time.monotonic()

    def look(self) -> None:
        try:
            look = self._listing.look()
        except OSError as error:
            if not self._is_away:
                _log.warning("Not ready: cannot read %s: %s", self._folder, error.strerror)
            self._is_away = True
            self._handshake.lose_sight(time.monotonic(), "the camera's folder was away")
            return
        if self._is_away or look.is_other_folder or len(look.new) > _MOST_IDLE:
            self._take_as_old(look)
        else:
            for name in look.new:
                self._take(name, look)
        began = time.monotonic()
        for name, watched in list(self._watched.items()):
            self._follow(name, watched, look)
        self._followed_at, self._is_away = began, False
        idle = [name for name, watched in self._watched.items() if not watched.owned or watched.owned.is_done]
        for name in idle[:-_MOST_IDLE]:
            del self._watched[name]
        self._handshake.looked(look.until)

    def finish(self) -> None:
        for name, watched in list(self._watched.items()):
            if watched.owned and watched.owned.trigger.final and watched.file.refresh() is FileChange.NONE:
                self._move(name, watched)

    def _take_as_old(self, look: Look) -> None:
        """Nobody saw these come, or they are too many for a camera. They count as scans, but as no part's."""
        if self._is_away:
            _log.info("%s is back", self._folder)
        self._handshake.lose_sight(time.monotonic(), "files came into the folder unseen")
        for name in look.new[-2 * _MOST_IDLE :]:
            if trigger := self._handshake.claim(look.earliest, look.latest, self._number_in(name)):
                self._handshake.void(trigger, "its file came into the folder unseen")
        for name in look.new[-_MOST_IDLE:]:
            self._watch_old(name)

    def _watch_old(self, name: str) -> None:
        self._disown(name)
        file = ScanFile(self._folder / name)
        file.refresh()
        self._watched[name] = _Watched(file, goes_to=None)

    def _take(self, name: str, look: Look) -> None:
        self._disown(name)
        self._claim(ScanFile(self._folder / name), look.earliest, look.latest)

    def _disown(self, name: str) -> None:
        """The name has a new file, so the trigger that owned the old one has lost it."""
        if (earlier := self._watched.pop(name, None)) and earlier.owned and not earlier.owned.is_done:
            earlier.owned.overwritten()

    def _claim(self, file: ScanFile, earliest: float, latest: float) -> None:
        name = file.path.name
        if trigger := self._handshake.claim(earliest, latest, self._number_in(name)):
            self._watched[name] = _Watched(file, DONE, OwnedFile(self._gateway, self._pool, file, trigger, self._bits))
        else:
            _log.warning("No trigger owns %r", name)
            # A name that does not fit the pattern may be that of another camera's file.
            is_foreign = self._names is not None and self._number_in(name) is None
            self._watched[name] = _Watched(file, None if is_foreign else STRAYS)

    def _follow(self, name: str, watched: _Watched, look: Look) -> None:
        file, owned = watched.file, watched.owned
        if owned:
            owned.collect()
        is_last_look = owned is not None and owned.wants_a_last_look(look.until)
        status_before = file.status
        change = file.refresh(thoroughly=is_last_look)
        is_unseen = bool(file.status and file.status is not status_before and self._listing.note(file.status))
        if change is FileChange.OVERWRITTEN:
            self._disown(name)
            # While it is being truncated, a file can have the size and the time that it was created with.
            is_emptied = file.content == b""
            if self._is_away or look.is_other_folder or not (is_unseen or is_last_look or is_emptied):
                self._take_as_old(Look([name], self._followed_at, time.monotonic(), look.until))
            else:
                now = time.monotonic()
                # As for a new file, the time that a listing took is not held against it.
                earliest = max(self._followed_at + _SLACK_S, look.earliest)
                self._claim(file, min(earliest, now), now)
        elif owned and not owned.is_done:
            owned.step(change, was_last_look=is_last_look)
        elif isinstance(file.problem, FileNotFoundError):
            del self._watched[name]
        elif self._can_move(watched):
            self._move(name, watched)

    def _can_move(self, watched: _Watched) -> bool:
        now = time.monotonic()
        was_judged = watched.owned is not None and watched.owned.trigger.concluded
        is_finished = was_judged or now >= watched.file.changed_at + _FINISHED_S
        return watched.goes_to is not None and is_finished and now >= watched.move_after

    def _move(self, name: str, watched: _Watched) -> None:
        """Out of the way, so that a look at the folder stays quick and the name can be used again."""
        assert watched.goes_to
        file, now = watched.file, datetime.datetime.now()
        day = self._folder / watched.goes_to / f"{now:%Y-%m-%d}"
        number = f"{watched.owned.trigger.part_number}_" if watched.owned else ""
        try:
            if file.status and version_of(file.path.stat()) != version_of(file.status):
                return
            self._listing.move(name, day / f"{now:%H%M%S.%f}_{number}{name}")
        except OSError as error:
            if not watched.move_after:
                _log.warning("Cannot move %s yet: %s", file.path, error.strerror)
            watched.move_after = time.monotonic() + _MOVE_AGAIN_S
            return
        del self._watched[name]

    def _number_in(self, name: str) -> int | None:
        return self._names.number_in(name) if self._names else None
