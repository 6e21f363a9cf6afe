"""Writing the journal in a thread of its own, so that a slow or full disk never holds up a part."""

import datetime
import itertools
import logging
import queue
import shutil
import sqlite3
import threading
from dataclasses import dataclass
from pathlib import Path

from flawline.mask import Mask
from flawline.result import Result, Verdict
from flawline.scan import Pixels
from flawline_server.journal import Journal, JournalFormatError, Record
from flawline_server.metrics import Metrics

MAX_WAITING_RECORDS, MAX_WAITING_SCAN_BYTES = 10_000, 64 * 2**20
_RESERVE_BYTES = 256 * 2**20
"""Scans leave this much of the disk free, so that records can still be written."""
_PAUSE_S = 0.1
_FAULTS = OSError, sqlite3.Error, JournalFormatError
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Waiting:
    record: Record
    scan: Pixels | None
    mask: Mask | None


class JournalWriter:
    def __init__(self, folder: Path, quota_bytes: int, keep_good_every: int, metrics: Metrics) -> None:
        self._folder, self._metrics = folder, metrics
        self._quota_bytes, self._keep_good_every = quota_bytes, keep_good_every
        self._good = itertools.count()
        self._queue: queue.SimpleQueue[_Waiting] = queue.SimpleQueue()
        # Each counter has one writer: the event loop for what is added, the thread for what is done.
        self._added_bytes = self._done_bytes = 0
        self._journal: Journal | None = None
        self._fault: str | None = None
        try:
            self._open()
        except (OSError, sqlite3.Error) as error:
            self._report(error)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def add(self, result: Result, line: str, scan: Pixels | None) -> None:
        """Never waits. `scan` must not change afterwards."""
        every = self._keep_good_every
        sampled = result.verdict is not Verdict.OK or (every and next(self._good) % every == 0)
        if scan is None or not sampled or not 0 < scan.size <= self._quota_bytes:
            scan = None
        elif self._added_bytes - self._done_bytes > MAX_WAITING_SCAN_BYTES:
            self._metrics.journal_losses.labels("scan").inc()
            scan = None
        if self._queue.qsize() >= MAX_WAITING_RECORDS:
            self._metrics.journal_losses.labels("record").inc()
            return
        self._added_bytes += 0 if scan is None else scan.size
        record = Record.of(result, line, datetime.datetime.now(datetime.UTC))
        self._queue.put(_Waiting(record, scan, None if scan is None else result.mask_runs))

    def close(self) -> None:
        self._closing.set()
        self._thread.join(10)

    def _open(self) -> Journal:
        if self._journal is None:
            self._journal = Journal(self._folder, create=True)
            self._metrics.journal_bytes.set(self._journal.kept_bytes())
        return self._journal

    def _run(self) -> None:
        batch: list[_Waiting] = []
        closing = False
        while not closing:
            closing = self._closing.wait(_PAUSE_S)
            while not self._queue.empty() and (closing or len(batch) < MAX_WAITING_RECORDS):
                batch.append(self._queue.get())
            batch = self._write(batch) if batch else batch
        if batch:
            _log.error("The journal lost its last %d records: %s", len(batch), self._fault)
        if self._journal:
            self._journal.close()

    def _write(self, batch: list[_Waiting]) -> list[_Waiting]:
        """Returns what must be tried again: records wait for the disk to recover, and scans do not."""
        scans = [waiting.scan for waiting in batch if waiting.scan is not None]
        stored, left = 0, [_Waiting(waiting.record, None, None) for waiting in batch]
        try:
            journal = self._open()
            ids, left = journal.add([waiting.record for waiting in batch]), []
            if shutil.disk_usage(self._folder).free < _RESERVE_BYTES:
                raise OSError(f"under {_RESERVE_BYTES >> 20} MiB of its disk are free, so no scans are kept")
            for result_id, waiting in zip(ids, batch, strict=True):
                if waiting.scan is not None:
                    self._metrics.journal_bytes.set(
                        journal.keep_scan(result_id, waiting.scan, waiting.mask, self._quota_bytes)
                    )
                    stored += 1
            self._report(None)
        except _FAULTS as error:
            self._report(error)
        self._metrics.journal_losses.labels("scan").inc(len(scans) - stored)
        self._done_bytes += sum(scan.size for scan in scans)
        return left

    def _report(self, error: Exception | None) -> None:
        fault = str(error) if error else None
        if fault and not self._fault:
            _log.error("Cannot write the journal in %s, and inspecting all the same: %s", self._folder, fault)
        elif self._fault and not fault:
            _log.info("The journal is being written again")
        self._fault = fault
        self._metrics.journal_failing.set(bool(fault))
