"""The threads that inspect, shared fairly among connections, and the watch kept on them."""

import asyncio
import functools
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

_MEMORY_S = 2.0


class _Usage:
    """The time that a connection has had from the workers, of which the older counts for less."""

    def __init__(self) -> None:
        self._seconds, self._as_of = 0.0, time.monotonic()

    def at(self, now: float) -> float:
        return self._seconds * math.exp((self._as_of - now) / _MEMORY_S)

    def charge(self, started: float, now: float) -> None:
        self._seconds, self._as_of = self.at(now) + now - started, now


@dataclass(frozen=True, eq=False)
class _Work:
    usage: _Usage
    rank: float
    work: Callable[[], Any]
    future: Future[Any]


class Scheduler:
    """The connection that has lately had the least goes first, so a flood delays only its own parts."""

    def __init__(self, workers: int) -> None:
        self._jobs: list[_Work] = []
        self._changed = threading.Condition()
        self._usage = functools.lru_cache(1024)(lambda peer: _Usage())
        self._started: list[float | None] = [None] * workers
        self._closed = False
        # Daemons, because a hung engine must not keep the process alive.
        self._threads = [threading.Thread(target=self._work, args=[i], daemon=True) for i in range(workers)]
        for thread in self._threads:
            thread.start()

    def submit[T](self, peer: str, rank: float, work: Callable[[], T]) -> asyncio.Future[T]:
        """Among one peer's jobs, the lowest rank goes first. Cancelling the future drops a job that has not begun."""
        job = _Work(self._usage(peer), rank, work, Future())
        future = asyncio.wrap_future(job.future)
        with self._changed:
            self._jobs = [*(waiting for waiting in self._jobs if not waiting.future.cancelled()), job]
            self._changed.notify()
        return future

    def longest_job_s(self) -> float:
        """Of those that are running now."""
        now = time.monotonic()
        return max(now - (started or now) for started in self._started)

    def close(self, patience_s: float) -> bool:
        """Whether every thread has ended."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(patience_s)
        return not any(thread.is_alive() for thread in self._threads)

    def _work(self, index: int) -> None:
        while self._do(index, self._next()):
            pass

    def _next(self) -> _Work | None:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            if self._closed:
                return None
            now = time.monotonic()
            job = min(self._jobs, key=lambda job: (job.usage.at(now), job.rank))
            self._jobs.remove(job)
            return job

    def _do(self, index: int, job: _Work | None) -> bool:
        if job and job.future.set_running_or_notify_cancel():
            self._started[index] = started = time.monotonic()
            try:
                job.future.set_result(job.work())
            except Exception as error:
                job.future.set_exception(error)
            job.usage.charge(started, time.monotonic())
            self._started[index] = None
        return job is not None
