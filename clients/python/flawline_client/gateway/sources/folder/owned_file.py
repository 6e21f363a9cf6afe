"""Inspecting the file that a trigger owns, once it is whole."""

import time
from concurrent.futures import Executor, Future

from flawline.errors import Cause, PartError
from flawline.images import read_scan
from flawline.result import Result
from flawline_client.gateway.gateway import Gateway
from flawline_client.gateway.sources.folder.scan_file import FileChange, ScanFile, version_of
from flawline_client.gateway.trigger import Trigger

_UNFINISHED = Cause.UNREADABLE_FILE, Cause.IMPLAUSIBLE_SCAN, Cause.INCOMPLETE_SCAN
"""A file that is still being written looks broken or half dark, so these wait for as long as they may."""
_RETRY_S = 0.1
_STILL_S = 0.1
"""Where no window says when the camera is done, a file must stand still for this long."""


class OwnedFile:
    """Used from the watcher's thread. Only decoding and inspecting run in `pool`."""

    def __init__(self, gateway: Gateway, pool: Executor, file: ScanFile, trigger: Trigger, bits: int | None) -> None:
        self._gateway, self._handshake, self._pool = gateway, gateway.handshake, pool
        self._file, self.trigger = file, trigger
        self._bits = bits or (trigger.model.bits if trigger.model else None)
        self._job: Future[Result | None] | None = None
        self._job_is_current = False
        self._result: Result | None = None
        self._tried_at = 0.0
        self._rivals: set[Trigger] = set()
        """Later triggers that had no scan when this file changed, so that the change may have been their scan."""

    @property
    def is_done(self) -> bool:
        return self.trigger.final or self.trigger.concluded

    def collect(self) -> None:
        """Take up a finished inspection, unless the file has changed since it began."""
        if self._job and self._job.done():
            result, self._job = self._job.result(), None
            if self._job_is_current and result is not None and not self.is_done:
                self._result, self._tried_at = result, time.monotonic()
                self._handshake.conclude(self.trigger, result, self._tried_at, unless_it_grows=True)

    def wants_a_last_look(self, seen_until: float) -> bool:
        """Whether the verdict can be given if the file is as it was."""
        if self.is_done or self._result is None or self._result.cause in _UNFINISHED:
            return False
        if any(not rival.has_scan for rival in self._rivals):
            return False
        if self._handshake.by_number:
            return seen_until >= self._file.changed_at + _STILL_S
        return seen_until >= self.trigger.closes

    def step(self, change: FileChange, *, was_last_look: bool) -> None:
        now = time.monotonic()
        if change is FileChange.GREW:
            self._result, self._job_is_current = None, False
            self._rivals.update(self._handshake.rivals(self.trigger, now))
        elif was_last_look and self._result is not None and not self._file.problem:
            self._handshake.conclude(self.trigger, self._result, now)
            return
        if any(not rival.has_scan and now >= rival.closes for rival in self._rivals):
            self._handshake.void(self.trigger, "its file changed when a later part's scan was due")
        if self._file.problem:
            reason = f"cannot read {self._file.path}: {self._file.problem.strerror}"
            self._handshake.conclude(self.trigger, self._unreadable(reason), now, unless_it_grows=True)
        elif not self._job and self._wants_inspecting(now):
            assert self._file.status
            self._job = self._pool.submit(self._inspect, version_of(self._file.status))
            self._job_is_current = True

    def overwritten(self) -> None:
        """Whatever is in the file now says nothing about this part."""
        result = self._result
        if result is not None and result.cause and not self._rivals:
            self._handshake.conclude(self.trigger, result, time.monotonic())
        else:
            self._handshake.void(self.trigger, "its file was overwritten before it had been judged")

    def _wants_inspecting(self, now: float) -> bool:
        if self.trigger.doubt:
            return False
        if self._result is None:
            return True
        # Another program may have held it open.
        return self._result.cause is Cause.UNREADABLE_FILE and now >= self._tried_at + _RETRY_S

    def _inspect(self, version: tuple[int, ...]) -> Result | None:
        """None if the file changed meanwhile."""
        path = self._file.path
        try:
            pixels = read_scan(path, self._bits)
            if version_of(path.stat()) != version:
                return None
            return self._gateway.inspect(self.trigger, [pixels])
        except PartError as error:
            return Result.failed(str(self.trigger.part_number), error)
        # No file may stop the gateway.
        except Exception as error:
            return self._unreadable(f"cannot read {path}: {error!r}")

    def _unreadable(self, reason: str) -> Result:
        return Result.failed(str(self.trigger.part_number), PartError(Cause.UNREADABLE_FILE, reason))
