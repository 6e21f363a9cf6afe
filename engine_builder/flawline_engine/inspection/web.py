"""Inspecting an endless web, such as foil or strip steel, in constant memory."""

from dataclasses import replace

import numpy as np

from flawline.errors import Cause, PartError
from flawline.metadata import MIN_SIDE_PX
from flawline.result import Result
from flawline.scan import Strip
from flawline_engine.capture.checks import Checks
from flawline_engine.capture.recent import Sender
from flawline_engine.inspection.assembly import RowBuffer, StripOrder
from flawline_engine.inspection.inspector import Inspector, Timings
from flawline_engine.inspection.second_stage import Judged, cut_windows
from flawline_engine.inspection.segmenter import Task
from flawline_engine.inspection.tiled_scan import TiledScan

LONGEST_DEFECT_ROWS = 4096
"""One that goes on for longer may be reported in pieces."""
_CHECKED_BEFORE_ROWS, _CHECKED_AFTER_ROWS = 768, 384
"""Some faults of capture show only over many rows, so a section is checked together with these round it."""


class WebInspection:
    """`advance` while it is behind, `finish` when a section is complete, and otherwise `add` the next strip.

    Sections follow one another without a gap, and end between defects. One thread at a time may call. After a
    PartError, the web cannot go on.
    """

    scan = None
    """A web's rows do not stay."""

    def __init__(self, inspector: Inspector, web_id: str, sender: Sender | None = None) -> None:
        """With a `sender`, rows that came before, in this web or on its line, overrule an OK. On a GPU, a model's first
        web takes long to make, because it builds the engines for tiles.
        """
        segmenter = inspector.segmenter
        if not segmenter.contract.tileable:
            reason = "it takes statistics of each, or ignores some of its rows"
            raise PartError(Cause.UNKNOWN_MODEL, f"{inspector.info.name} needs whole scans, and no web: {reason}")
        for task in (Task.SEARCH, Task.OUTLINE):
            segmenter.runner(task)
        self._inspector, self._id, self._sender = inspector, web_id, sender
        self._order, self._block_rows = StripOrder(segmenter.geometry), segmenter.contract.stride_px
        self._tile_rows, context = segmenter.tile_rows(Task.SEARCH), segmenter.context_rows(Task.OUTLINE)
        self._kept_rows = segmenter.contract.in_strides(max(context, _CHECKED_BEFORE_ROWS))
        self._capacity = self._kept_rows + LONGEST_DEFECT_ROWS + 3 * self._tile_rows + 2 * context
        self._rows = RowBuffer(self._capacity, segmenter.contract.channels)
        self._tiles: TiledScan | None = None
        self._untaken: Strip | None = None
        """What has been added, and is not yet in the buffer."""
        self._origin = 0
        """The web's row with which the buffer starts."""
        self._start = self._stop = 0
        """The next section, as rows of the buffer. It is empty until there is a place to cut."""
        self._has_ended = self.is_finished = False

    @property
    def is_behind(self) -> bool:
        return bool(self._untaken or (self._tiles and self._tiles.next_stop(len(self._rows))))

    @property
    def is_complete(self) -> bool:
        """Whether a section is."""
        return self._stop > self._start or self._has_ended

    def add(self, strip: Strip) -> None:
        self._order.accept(strip)
        self._untaken = strip if len(strip.pixels) else None

    def end(self) -> None:
        self._has_ended = True

    def advance(self) -> None:
        """Search one tile, or take in as many rows as one has. So no call holds a worker for long."""
        if self._untaken and not (self._tiles and self._tiles.next_stop(len(self._rows))):
            self._take(self._untaken)
        if self._tiles and self._tiles.next_stop(len(self._rows)):
            self._tiles.advance(self._rows.pixels)
            self._stop = self._place_to_cut(self._tiles)

    def finish(self) -> Judged:
        """Judge the section that is complete, and drop the rows that are no longer needed."""
        if self._tiles is None or self._order.rows < MIN_SIDE_PX:
            raise PartError(Cause.SCAN_SIZE, f"the web has {self._order.rows} lines: it needs {MIN_SIDE_PX}")
        if self._has_ended:
            self._tiles.finish(self._rows.pixels)
            self._stop, self.is_finished = len(self._rows), True
        judged = self._judge(self._tiles)
        dropped = 0 if self.is_finished else max(self._stop - self._kept_rows, 0)
        self._tiles.forget(dropped)
        self._rows.drop(dropped)
        self._origin += dropped
        self._start = self._stop = self._stop - dropped
        return judged

    def abandon(self) -> None:
        """Its rows are remembered section by section."""

    def _take(self, strip: Strip) -> None:
        taken, rest = strip.pixels[: self._tile_rows], strip.pixels[self._tile_rows :]
        self._rows.append(replace(strip, pixels=taken))
        self._untaken = replace(strip, pixels=rest) if len(rest) else None
        if self._tiles is None:
            segmenter, threshold = self._inspector.segmenter, self._inspector.info.threshold
            self._tiles = TiledScan(segmenter, threshold, taken.shape[1], web_rows=self._capacity)

    def _place_to_cut(self, tiles: TiledScan) -> int:
        """After the last settled block that has no defect."""
        checkable_blocks = max(len(self._rows) - _CHECKED_AFTER_ROWS, 0) // self._block_rows
        has_defect = tiles.settled_blocks()[:checkable_blocks]
        settled_to = self._block_rows * len(has_defect)
        clean_to = self._block_rows * (int(np.flatnonzero(~has_defect).max(initial=-1)) + 1)
        stop = max(self._start, clean_to)
        return settled_to if settled_to - stop > LONGEST_DEFECT_ROWS else stop

    def _judge(self, tiles: TiledScan) -> Judged:
        inspector, start, stop = self._inspector, self._start, self._stop
        first_row, outputs = self._origin + start, tiles.outputs(start, stop)
        # With the rows round it, so that a fault is seen even where a cut divides it.
        around = self._rows.grey[: stop + _CHECKED_AFTER_ROWS]
        measured = inspector.measurer(len(around)).finish(around)
        checks = Checks(measured, inspector.limits, self._sender, self._origin, slice(start, stop))
        try:
            checks.before_verdict()
            threshold = inspector.info.threshold
            result = inspector.verdict(self._id, outputs, threshold, checks, Timings(float), wraps=False)
        except PartError as error:
            result = replace(Result.failed(self._id, error, inspector.info), focus=checks.focus())
        # The buffer moves on, so the windows are cut now.
        in_buffer = (replace(defect, y=start + defect.y) for defect in result.defects)
        windows = cut_windows(in_buffer, self._rows.grey) if inspector.classifier else []
        in_web = tuple(replace(defect, y=first_row + defect.y) for defect in result.defects)
        return Judged(first_row, stop - start, replace(result, defects=in_web, timings_ms={}), lambda: windows)
