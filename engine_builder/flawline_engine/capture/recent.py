"""Recognising rows that a line has sent before. A camera's buffers are a ring, so old rows come back unchanged."""

import threading
from collections import deque
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from flawline.mask import Bools
from flawline_engine.capture.rows import Prints

REMEMBERED_ROWS = 2**18
"""At least this many: 78 scans of 3,335 rows."""
_BLOCK_ROWS = 2**16
"""Rows are sorted in blocks, so that adding a part sorts few of them and a search visits few blocks."""
_BLOCKS = REMEMBERED_ROWS // _BLOCK_ROWS + 1
_SIEVE_BITS = 22
_TORN_ROWS = 2
"""An earlier attempt may have been of a file whose last row was half written."""


@dataclass(frozen=True)
class Stale:
    rows: Bools
    source: str
    """The id of the part that first had the first of them. Empty if it had none, or is forgotten."""


@dataclass(frozen=True)
class Sender:
    """A part or a web, and the line that it is on."""

    recent: RecentRows
    id: str
    retry_key: str
    """The same when the same part is sent again. Empty if it cannot be."""


@dataclass(frozen=True)
class _Sent:
    id: str
    retry_key: str
    first_row: int
    prints: Prints
    """In the order of the rows. Zero for one that was not compared, or that an earlier part had."""


@dataclass
class _Block:
    bit: int
    """Its own in the sieve."""
    sent: list[_Sent] = field(default_factory=list)
    prints: Prints = field(default_factory=lambda: np.zeros(1, np.uint64))
    """Sorted, and never empty."""


class RecentRows:
    """Those of one line. Any number of threads may call."""

    def __init__(self) -> None:
        self._blocks = deque([_Block(bit=1)])
        self._sieve = np.zeros(2**_SIEVE_BITS, np.uint8)
        """By the top bits of a print: the blocks that may have it. It spares nearly every search."""
        self._unfiled: tuple[_Sent, Prints] | None = None
        self._lock = threading.RLock()

    def add(self, sender: Sender, prints: Prints, compared: Bools, first_row: int = 0) -> Stale | None:
        """Remember the `compared` rows, and return those of them that came before, other than in a retry."""
        with self._lock:
            self.file()
            stale, found = compared & self._find(prints), None
            if stale.any():
                stale &= ~self._retried(sender, prints * compared, first_row)
            if stale.any():
                first = prints[stale.argmax()]
                found = Stale(stale, next((sent.id for sent in self._sent() if first in sent.prints), ""))
            # Stale rows are filed again. Otherwise they would be new once their first part is forgotten.
            if compared.any():
                sent = _Sent(sender.id, sender.retry_key, first_row, prints * (compared & ~stale))
                self._unfiled = sent, prints[compared]
            return found

    def file(self) -> None:
        """The slower half of `add`. The next `add` does it, unless this is called while no part is waiting."""
        with self._lock:
            if self._unfiled:
                (sent, prints), self._unfiled = self._unfiled, None
                block = self._block_with_room()
                block.sent.append(sent)
                # Of two sorted runs, a stable sort is a merge.
                block.prints = np.sort(np.concatenate([block.prints, np.sort(prints)]), kind="stable")
                self._sieve[_top_bits(prints)] |= block.bit

    def _find(self, prints: Prints) -> Bools:
        seen, bits = np.zeros(len(prints), bool), self._sieve.take(_top_bits(prints))
        for block in self._blocks:
            likely = np.flatnonzero(bits & block.bit)
            wanted = prints[likely]
            seen[likely] |= block.prints.take(block.prints.searchsorted(wanted), mode="clip") == wanted
        return seen

    def _block_with_room(self) -> _Block:
        if len(self._blocks[-1].prints) >= _BLOCK_ROWS:
            if len(self._blocks) < _BLOCKS:
                bit = 1 << len(self._blocks)
            else:
                bit = self._blocks.popleft().bit
                self._sieve &= 0xFF ^ bit
            self._blocks.append(_Block(bit))
        return self._blocks[-1]

    def _retried(self, sender: Sender, prints: Prints, first_row: int) -> Bools:
        """Rows that this same part had before, in the same place. A scan that is partly new is another capture."""
        same = np.zeros(len(prints), bool)
        for sent in self._sent():
            if sender.retry_key and sent.retry_key == sender.retry_key:
                offset = sent.first_row - first_row
                start, stop = max(offset, 0), min(offset + len(sent.prints), len(prints))
                if start < stop:
                    now, before = prints[start:stop], sent.prints[start - offset : stop - offset]
                    if np.count_nonzero((now != before) & (now > 0) & (before > 0)) <= _TORN_ROWS:
                        same[start:stop] |= now == before
        return same

    def _sent(self) -> list[_Sent]:
        return [sent for block in self._blocks for sent in block.sent]


def _top_bits(prints: Prints) -> NDArray[np.int64]:
    return (prints >> np.uint64(64 - _SIEVE_BITS)).view(np.int64)
