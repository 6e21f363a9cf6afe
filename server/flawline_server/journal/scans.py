"""The scans that the journal keeps, and which of them give way when its quota is full."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from flawline.result import Verdict
from flawline.scan import Pixels
from flawline_server.journal.record import COLUMNS, Record

_RESERVED_SHARE = 0.1
"""Of the quota, for OK scans, and as much again for ERROR scans."""
_GREY, _COLOUR = ".pgm", ".ppm"
_MAGIC_NUMBERS = {_GREY: b"P5\n", _COLOUR: b"P6\n"}
_SIGNATURE_COMMENT = b"# record "
_SCANS_WITH_RECORDS = "scans CROSS JOIN results USING (id)"
"""CROSS makes SQLite start from the scans, which are far fewer."""


class KeptScans:
    """Each file names its record's signature, so that no other database can take it for one of its own."""

    def __init__(self, database: sqlite3.Connection, folder: Path) -> None:
        self._db, self._folder = database, folder

    def path(self, result_id: int, suffix: str) -> Path:
        return self._folder / f"{result_id:010d}{suffix}"

    def find(self, result_id: int, record: Record) -> Path | None:
        """The record's file, grey or in colour."""
        for suffix in _MAGIC_NUMBERS:
            path = self.path(result_id, suffix)
            if _belongs_to(path, record):
                return path
        return None

    def highest_file_id(self) -> int:
        stems = (path.stem for path in self._folder.iterdir())
        return max((int(stem) for stem in stems if re.fullmatch(r"\d{10}", stem)), default=0)

    def total_bytes(self) -> int:
        return int(self._db.execute("SELECT total(bytes) FROM scans").fetchone()[0])

    def mask_runs(self, result_id: int) -> bytes:
        row = self._db.execute("SELECT mask FROM masks WHERE id = ?", (result_id,)).fetchone()
        return row[0] if row else b""

    def reasons(self, result_id: int) -> list[str]:
        """Why it is kept."""
        return [row[0] for row in self._db.execute("SELECT reason FROM scan_reasons WHERE result_id = ?", (result_id,))]

    def usage(self) -> list[tuple[str, str, int, int]]:
        """For each verdict and line, the number of scans and their bytes."""
        select = f"SELECT verdict, line, count(*), sum(bytes) FROM {_SCANS_WITH_RECORDS} GROUP BY verdict, line"
        return self._db.execute(select).fetchall()

    def oldest(self, verdict: str, line: str) -> tuple[int, int] | None:
        """Its id and its bytes."""
        select = f"SELECT id, bytes FROM {_SCANS_WITH_RECORDS} WHERE verdict = ? AND line = ? ORDER BY scans.id LIMIT 1"
        row = self._db.execute(select, (verdict, line)).fetchone()
        return (row[0], row[1]) if row else None

    def keep(self, result_id: int, record: Record, scan: Pixels, mask_runs: bytes) -> None:
        if taken := self._any_file(result_id):
            raise FileExistsError(f"{taken} is another record's scan")
        self._folder.mkdir(exist_ok=True)
        suffix = _GREY if scan.ndim == 2 else _COLOUR
        rows, width = scan.shape[:2]
        partial = self.path(result_id, ".partial")
        # The row comes first, so that a crash leaves no file that the quota does not count.
        self.register(result_id, scan.size, mask_runs)
        try:
            # Compressing a scan would take several times longer than inspecting it.
            with partial.open("wb") as file:
                file.write(_signed_header(suffix, record) + f"{width} {rows}\n255\n".encode())
                file.write(scan.tobytes())
            partial.replace(self.path(result_id, suffix))
        except OSError:
            self.drop(result_id)
            raise

    def register(self, result_id: int, file_bytes: int, mask_runs: bytes) -> None:
        """Enter a scan in the database. Its file is the caller's business."""
        self._db.execute("INSERT OR REPLACE INTO scans VALUES (?, ?)", (result_id, file_bytes + len(mask_runs)))
        if mask_runs:
            self._db.execute("INSERT OR REPLACE INTO masks VALUES (?, ?)", (result_id, mask_runs))

    def add_reasons(self, result_id: int, reasons: Iterable[str]) -> None:
        """Does nothing if the record has no scan."""
        insert = "INSERT OR IGNORE INTO scan_reasons SELECT id, ? FROM scans WHERE id = ?"
        self._db.executemany(insert, [(reason, result_id) for reason in reasons])

    def drop(self, result_id: int) -> None:
        """The schema's trigger deletes its mask and its reasons."""
        select = f"SELECT {', '.join(COLUMNS)} FROM {_SCANS_WITH_RECORDS} WHERE id = ?"
        row = self._db.execute(select, (result_id,)).fetchone()
        if row and (path := self.find(result_id, Record(*row))):
            path.unlink(missing_ok=True)
        self.path(result_id, ".partial").unlink(missing_ok=True)
        self._db.execute("DELETE FROM scans WHERE id = ?", (result_id,))

    def forget_missing(self) -> None:
        """Scans that have left the folder no longer use the quota."""
        for (result_id,) in self._db.execute("SELECT id FROM scans").fetchall():
            if not self._any_file(result_id):
                self.drop(result_id)

    def _any_file(self, result_id: int) -> Path | None:
        """With this number, whichever record it belongs to."""
        paths = (self.path(result_id, suffix) for suffix in _MAGIC_NUMBERS)
        return next(filter(Path.exists, paths), None)


def _signed_header(suffix: str, record: Record) -> bytes:
    return _MAGIC_NUMBERS[suffix] + _SIGNATURE_COMMENT + record.signature().encode() + b"\n"


def _belongs_to(path: Path, record: Record) -> bool:
    """A file without a signature is believed, because release 0.1.0 wrote none."""
    expected = _signed_header(path.suffix, record)
    try:
        with path.open("rb") as file:
            header = file.read(len(expected))
    except FileNotFoundError:
        return False
    is_signed = header.startswith(_MAGIC_NUMBERS[path.suffix] + _SIGNATURE_COMMENT)
    return header == expected or not is_signed


class Quota:
    """Only a NOK scan pushes out a NOK scan. OK and ERROR scans share evenly what those leave.

    It counts the scans once, so make a new one for each batch.
    """

    def __init__(self, scans: KeptScans, quota_bytes: int) -> None:
        self._scans, self._quota_bytes = scans, quota_bytes
        self._bytes = Counter[str]()
        self._by_line: dict[str, Counter[str]] = {verdict: Counter() for verdict in Verdict}
        for verdict, line, count, size in scans.usage():
            self._bytes[verdict] += size
            self._by_line[verdict][line] = count

    def make_room(self, record: Record, size: int) -> bool:
        """Returns False if this record's scan is not to be kept."""
        is_reject = record.verdict == Verdict.NOK
        untouchable_bytes = 0 if is_reject else self._bytes[Verdict.NOK]
        if size + untouchable_bytes > self._quota_bytes:
            return False
        if is_reject:
            self._make_room_for_reject(size)
        else:
            self._make_room_beside_rejects(record.verdict, size)
        self._bytes[record.verdict] += size
        self._by_line[record.verdict][record.line] += 1
        return True

    def _make_room_for_reject(self, size: int) -> None:
        reserved = int(_RESERVED_SHARE * self._quota_bytes)
        if reserved < size:
            reserved = 0
        # Two at most, so that a journal that is full of rejects gives up the reserved room little by little.
        for _ in range(2):
            if self._bytes[Verdict.NOK] + size > self._quota_bytes - 2 * reserved:
                self._drop_oldest(Verdict.NOK)
        while self._bytes.total() + size > self._quota_bytes:
            larger = max(Verdict.ERROR, Verdict.OK, key=self._bytes.__getitem__)
            self._drop_oldest(larger if self._bytes[larger] > reserved else Verdict.NOK)

    def _make_room_beside_rejects(self, verdict: str, size: int) -> None:
        other = Verdict.OK if verdict == Verdict.ERROR else Verdict.ERROR
        while self._bytes.total() + size > self._quota_bytes:
            has_less = not self._bytes[verdict] or self._bytes[verdict] + size < self._bytes[other]
            self._drop_oldest(other if has_less else verdict)

    def _drop_oldest(self, verdict: str) -> None:
        """Of the line that has the most, so that one line's bad day does not cost the others their scans."""
        counts = self._by_line[verdict]
        most = max(counts.values(), default=0)
        fullest_lines = [line for line, count in counts.items() if count == most and count > 0]
        candidates = [(oldest, line) for line in fullest_lines if (oldest := self._scans.oldest(verdict, line))]
        if not candidates:
            # Another process has dropped them.
            self._bytes[verdict] = 0
            return
        (result_id, size), line = min(candidates)
        self._scans.drop(result_id)
        self._bytes[verdict] -= size
        self._by_line[verdict][line] -= 1
