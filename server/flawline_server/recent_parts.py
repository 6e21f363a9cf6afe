"""Which earlier parts a scan is held against, so that old pixels are never taken for its own."""

import functools

from flawline.v1 import inspection_pb2 as pb
from flawline_engine.capture.recent import RecentRows, Sender

MAX_REMEMBERED_LINES = 64
"""Those that have sent last. Each takes up to 10 MB."""


class RecentParts:
    """Used from the event loop. Parts that name no line count as one line, on whatever connection they come."""

    def __init__(self) -> None:
        self._rows_of = functools.lru_cache(MAX_REMEMBERED_LINES)(lambda line: RecentRows())

    def rows_for(self, first: pb.Strip) -> RecentRows | None:
        """None for a replay, and for a try-out: a scan with neither an id nor a line."""
        return None if first.replay or not (first.part_id or first.line) else self._rows_of(first.line)

    def sender_of(self, first: pb.Strip) -> Sender | None:
        # Each trigger of a PLC is a new capture, even where the PLC never changes its part number.
        rows = self.rows_for(first)
        return Sender(rows, first.part_id, retry_key=first.ticket or first.part_id) if rows else None
