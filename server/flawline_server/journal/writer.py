"""Writing the journal in a thread of its own, so that a slow or full disk never holds up a part."""

import itertools
import logging
import queue
import shutil
import sqlite3
import threading
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from flawline import wire
from flawline.mask import Mask
from flawline.result import Verdict
from flawline.scan import Pixels
from flawline_server.journal.database import JournalFormatError
from flawline_server.journal.record import Record
from flawline_server.journal.recovery import RecoveringJournal
from flawline_server.journal.scans import Quota
from flawline_server.journal.store import Change, Journal
from flawline_server.metrics import Metrics

MAX_WAITING_RECORDS = 10_000
MAX_WAITING_SCAN_BYTES = 64 * 2**20
"""For each verdict, so that a flood of one does not crowd out the others."""
_RESERVE_BYTES = 256 * 2**20
"""Scans leave this much of the disk free, so that records can still be written."""
_PAUSE_S = 0.1
_FAULTS = OSError, sqlite3.Error, JournalFormatError
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Waiting:
    change: Change
    scan: Pixels | None
    mask: Mask | None


class JournalWriter:
    def __init__(self, folder: Path, quota_bytes: int, keep_good_every: int, metrics: Metrics) -> None:
        self._folder, self._metrics = folder, metrics
        self._quota_bytes, self._keep_good_every = quota_bytes, keep_good_every
        self._good_parts = itertools.count()
        self._queue: queue.SimpleQueue[_Waiting] = queue.SimpleQueue()
        # Each counter has one writer: the event loop for what is added, the thread for what is done.
        self._added_bytes, self._done_bytes = Counter[str](), Counter[str]()
        self.added = self.written = 0
        self._journal = RecoveringJournal(folder, metrics.journal_replaced.inc)
        self._fault: str | None = None
        try:
            metrics.journal_bytes.set(self._journal.current().scans.total_bytes())
        except (OSError, sqlite3.Error) as error:
            self._report(error)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def is_full(self) -> bool:
        return self._queue.qsize() >= MAX_WAITING_RECORDS

    def add(self, change: Change, scan: Pixels | None = None, mask: Mask | None = None) -> None:
        """Never waits. `scan` must not change afterwards."""
        if self.is_full:
            self._metrics.journal_losses.labels("record").inc()
            return
        if change.record and scan is not None and self._wants_scan(change.record.verdict, scan):
            self._added_bytes[change.record.verdict] += scan.size
        else:
            scan = mask = None
        self.added += 1
        self._queue.put(_Waiting(change, scan, mask))

    def close(self) -> None:
        self._closing.set()
        self._thread.join(10)

    def _wants_scan(self, verdict: str, scan: Pixels) -> bool:
        every = self._keep_good_every
        is_chosen = verdict != Verdict.OK or (every and next(self._good_parts) % every == 0)
        if not is_chosen or not 0 < scan.size <= self._quota_bytes:
            return False
        waiting_bytes = self._added_bytes[verdict] - self._done_bytes[verdict]
        if waiting_bytes > MAX_WAITING_SCAN_BYTES:
            self._metrics.journal_losses.labels("scan").inc()
            return False
        return True

    def _run(self) -> None:
        batch: list[_Waiting] = []
        closing = False
        while not closing:
            closing = self._closing.wait(_PAUSE_S)
            while not self._queue.empty() and (closing or len(batch) < MAX_WAITING_RECORDS):
                batch.append(self._queue.get())
            if batch:
                batch = self._write(batch)
            if not batch:
                self._check_files()
        if batch:
            _log.error("The journal lost its last %d records: %s", len(batch), self._fault)
        self._journal.close()

    def _check_files(self) -> None:
        """Files that are taken away are put back at once, even while no part comes."""
        try:
            self._journal.current()
        except _FAULTS as error:
            self._report(error)

    def _write(self, batch: list[_Waiting]) -> list[_Waiting]:
        """Returns what must be tried again: records wait for the disk to recover, and scans do not."""
        to_retry = [replace(waiting, scan=None, mask=None) for waiting in batch]
        unsaved_scans = sum(waiting.scan is not None for waiting in batch)
        try:
            written = self._journal.apply([waiting.change for waiting in batch])
            to_retry = []
            self.written += len(batch)
            self._journal.checkpoint()
            if shutil.disk_usage(self._folder).free < _RESERVE_BYTES:
                raise OSError(f"under {_RESERVE_BYTES >> 20} MiB of its disk are free, so no scans are kept")
            if unsaved_scans:
                journal = self._journal.current()
                quota = Quota(journal.scans, self._quota_bytes)
                for waiting, id_and_record in zip(batch, written, strict=True):
                    if waiting.scan is None:
                        continue
                    if id_and_record:
                        _keep_scan(journal, quota, *id_and_record, waiting.scan, waiting.mask)
                    unsaved_scans -= 1
                self._metrics.journal_bytes.set(journal.scans.total_bytes())
                self._journal.checkpoint()
            self._report(None)
        except _FAULTS as error:
            self._report(error)
        self._metrics.journal_losses.labels("scan").inc(unsaved_scans)
        for waiting in batch:
            if waiting.change.record and waiting.scan is not None:
                self._done_bytes[waiting.change.record.verdict] += waiting.scan.size
        return to_retry

    def _report(self, error: Exception | None) -> None:
        fault = str(error) if error else None
        if fault and not self._fault:
            _log.error("Cannot write the journal in %s, and inspecting all the same: %s", self._folder, fault)
        elif self._fault and not fault:
            _log.info("The journal is being written again")
        self._fault = fault
        self._metrics.journal_failing.set(bool(fault))


def _keep_scan(journal: Journal, quota: Quota, result_id: int, record: Record, scan: Pixels, mask: Mask | None) -> None:
    # Meanwhile the record may have been withdrawn or pruned. A corrected one may have an earlier attempt's scan.
    now = journal.record(result_id)
    if now is None or now.signature() != record.signature():
        return
    journal.scans.drop(result_id)
    runs = b"" if mask is None else wire.encode_mask(mask).SerializeToString()
    if quota.make_room(now, scan.size + len(runs)):
        journal.scans.keep(result_id, now, scan, runs)
