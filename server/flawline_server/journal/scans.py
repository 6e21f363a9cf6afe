"""The scans that the journal keeps, and which of them give way when its quota is full."""

import re
import sqlite3
from collections import Counter
from pathlib import Path

from flawline.result import Verdict
from flawline.scan import Pixels
from flawline_server.journal.record import COLUMNS, Record

_RESERVED_SHARE = 0.1
"""Of the quota, for OK scans, and as much again for ERROR scans."""
_SIGNED = b"P5\n# record "
_JOINED = "scans CROSS JOIN results USING (id)"


class KeptScans:
    """Each file names its record's signature, so that no other database can take it for one of its own."""

    def __init__(self, database: sqlite3.Connection, folder: Path) -> None:
        self._db, self._folder = database, folder

    def path(self, result_id: int) -> Path:
        return self._folder / f"{result_id:010d}.pgm"

    def find(self, result_id: int, record: Record) -> Path | None:
        """A file without a signature is believed."""
        path, signed = self.path(result_id), _signed(record)
        try:
            with path.open("rb") as file:
                start = file.read(len(signed))
        except FileNotFoundError:
            return None
        return path if start == signed or not start.startswith(_SIGNED) else None

    def highest_file(self) -> int:
        return max((int(path.stem) for path in self._folder.iterdir() if re.fullmatch(r"\d{10}", path.stem)), default=0)

    def total_bytes(self) -> int:
        return int(self._db.execute("SELECT total(bytes) FROM scans").fetchone()[0])

    def mask_runs(self, result_id: int) -> bytes:
        row = self._db.execute("SELECT mask FROM masks WHERE id = ?", (result_id,)).fetchone()
        return row[0] if row else b""

    def keep(self, result_id: int, record: Record, scan: Pixels, mask_runs: bytes) -> None:
        path = self.path(result_id)
        if path.exists():
            raise FileExistsError(f"{path} is another record's scan")
        self._folder.mkdir(exist_ok=True)
        partial = path.with_suffix(".partial")
        # The row comes first, so that a crash leaves no file that the quota does not count.
        self.enlist(result_id, scan.size, mask_runs)
        try:
            # Compressing a scan would take several times longer than inspecting it.
            with partial.open("wb") as file:
                file.write(_signed(record) + f"{scan.shape[1]} {len(scan)}\n255\n".encode())
                file.write(scan.tobytes())
            partial.replace(path)
        except OSError:
            self.drop(result_id)
            raise

    def enlist(self, result_id: int, file_bytes: int, mask_runs: bytes) -> None:
        self._db.execute("INSERT OR REPLACE INTO scans VALUES (?, ?)", (result_id, file_bytes + len(mask_runs)))
        if mask_runs:
            self._db.execute("INSERT OR REPLACE INTO masks VALUES (?, ?)", (result_id, mask_runs))

    def drop(self, result_id: int) -> None:
        select = f"SELECT {', '.join(COLUMNS)} FROM {_JOINED} WHERE id = ?"
        row = self._db.execute(select, (result_id,)).fetchone()
        if row and (path := self.find(result_id, Record(*row))):
            path.unlink(missing_ok=True)
        self.path(result_id).with_suffix(".partial").unlink(missing_ok=True)
        self._db.execute("DELETE FROM masks WHERE id = ?", (result_id,))
        self._db.execute("DELETE FROM scans WHERE id = ?", (result_id,))

    def forget_missing(self) -> None:
        """Scans that have left the folder no longer use the quota."""
        for (result_id,) in self._db.execute("SELECT id FROM scans").fetchall():
            if not self.path(result_id).exists():
                self.drop(result_id)

    def tally(self) -> list[tuple[str, str, int, int]]:
        """For each verdict and line, the number of scans and their bytes."""
        return self._db.execute(f"SELECT verdict, line, count(*), sum(bytes) FROM {_JOINED} GROUP BY 1, 2").fetchall()

    def oldest(self, verdict: str, line: str) -> tuple[int, int] | None:
        """Its id and its bytes."""
        select = f"SELECT id, bytes FROM {_JOINED} WHERE verdict = ? AND line = ? ORDER BY scans.id LIMIT 1"
        row = self._db.execute(select, (verdict, line)).fetchone()
        return (row[0], row[1]) if row else None


def _signed(record: Record) -> bytes:
    return _SIGNED + record.signature().encode() + b"\n"


class Quota:
    """Only a NOK scan pushes out a NOK scan. OK and ERROR scans share evenly what those leave.

    It counts the scans once, so make a new one for each batch.
    """

    def __init__(self, scans: KeptScans, quota_bytes: int) -> None:
        self._scans, self._quota_bytes = scans, quota_bytes
        self._bytes = Counter[str]()
        self._by_line: dict[str, Counter[str]] = {verdict: Counter() for verdict in Verdict}
        for verdict, line, count, size in scans.tally():
            self._bytes[verdict] += size
            self._by_line[verdict][line] = count

    def make_room(self, record: Record, size: int) -> bool:
        """Returns False if this record's scan is not to be kept."""
        if size + (0 if record.verdict == Verdict.NOK else self._bytes[Verdict.NOK]) > self._quota_bytes:
            return False
        if record.verdict == Verdict.NOK:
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
        lines = +self._by_line[verdict]
        most = max(lines.values(), default=0)
        oldest = [
            (found, line) for line in lines if lines[line] == most and (found := self._scans.oldest(verdict, line))
        ]
        if not oldest:
            # Another process has dropped them.
            self._bytes[verdict] = 0
            return
        (result_id, size), line = min(oldest)
        self._scans.drop(result_id)
        self._bytes[verdict] -= size
        self._by_line[verdict][line] -= 1
