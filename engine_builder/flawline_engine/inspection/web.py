"""Inspecting an endless web, such as foil or strip steel, in constant memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from flawline.errors import Cause, PartError
from flawline.metadata import MIN_SIDE_PX
from flawline.result import Result, Section
from flawline.scan import Pixels, Strip
from flawline_engine.capture.checks import Checks
from flawline_engine.capture.recent import RecentRows, Sender
from flawline_engine.graph.segmenter import MULTIPLE_PX, Processing
from flawline_engine.inspection.assembly import StripOrder
from flawline_engine.inspection.inspector import Inspection, Inspector
from flawline_engine.inspection.outputs import Outputs
from flawline_engine.inspection.second_stage import cut_windows
from flawline_engine.inspection.segmenter import LONG_LINES
from flawline_engine.inspection.tiled_scan import Sweep

LONGEST_DEFECT_LINES = 4096
"""One that goes on for longer may be reported in pieces."""
_STEP_LINES = 256
_CHECKED_BEFORE_LINES, _CHECKED_AFTER_LINES = 768, 384
"""Some faults of capture show only over many lines, so a section is checked together with these round it."""
_CAPACITY_LINES = _CHECKED_BEFORE_LINES + LONGEST_DEFECT_LINES + 3 * LONG_LINES


@dataclass(frozen=True)
class WebSection(Section):
    windows: Sequence[Pixels] = ()
    """For the second stage, since the web's lines do not stay."""


class Web:
    """Sections follow one another without a gap, and end between defects. One thread at a time may call."""

    def __init__(
        self, inspector: Inspector, web_id: str, recent: RecentRows | None = None, *, replay: bool = False
    ) -> None:
        """Unless it is a `replay`, lines that came before, in this web or in `recent`, overrule an OK."""
        if not inspector.segmenter.tileable:
            message = f"{inspector.info.name} needs whole scans: a web takes a lean model that ignores no lines"
            raise PartError(Cause.UNKNOWN_MODEL, message)
        inspector.segmenter.passes()
        self._inspector, self._id, self._order = inspector, web_id, StripOrder(inspector.info.geometry)
        self._sender = None if replay else Sender(recent or RecentRows(), web_id, web_id)
        self._context = max(Processing.of(inspector.model.metadata).context_lines(outline=True), _CHECKED_BEFORE_LINES)
        self._buffer: Pixels = np.zeros((0, 0), np.uint8)
        self._sweep: Sweep | None = None
        # The web's line that the buffer starts with, and how many lines it holds.
        self._origin = self._held = 0
        self.reported = 0
        """The lines that sections have covered."""

    def add(self, strip: Strip) -> list[WebSection]:
        """After a PartError, the web cannot go on."""
        self._order.accept(strip)
        if not len(strip.pixels):
            return []
        grey, sections = strip.grey(), list[WebSection]()
        if self._sweep is None:
            self._buffer = np.empty((_CAPACITY_LINES, grey.shape[1]), np.uint8)
            self._sweep = self._inspector.segmenter.sweep(
                self._buffer.shape, self._inspector.info.threshold, wraps=False
            )
        for top in range(0, len(grey), LONG_LINES):
            lines = grey[top : top + LONG_LINES]
            self._buffer[self._held : self._held + len(lines)] = lines
            self._held += len(lines)
            for step in (LONG_LINES, _STEP_LINES):
                while self._sweep.can_reach(stop := self._sweep.searched + step, self._held):
                    self._sweep.advance(self._buffer[: self._held], stop)
                    sections += self._cut(self._sweep)
        return sections

    def end(self) -> WebSection:
        if self._sweep is None or self._order.lines < MIN_SIDE_PX:
            raise PartError(Cause.SCAN_SIZE, f"the web has {self._order.lines} lines: it needs {MIN_SIDE_PX}")
        self._sweep.finish(self._buffer[: self._held])
        return self._section(self._sweep.outputs(self.reported - self._origin, self._held))

    def _cut(self, sweep: Sweep) -> Iterator[WebSection]:
        start = self.reported - self._origin
        busy = sweep.settled_blocks()[: max(self._held - _CHECKED_AFTER_LINES, 0) // MULTIPLE_PX]
        stop = MULTIPLE_PX * (int(np.flatnonzero(~busy).max(initial=-1)) + 1)
        if MULTIPLE_PX * len(busy) - max(start, stop) > LONGEST_DEFECT_LINES:
            stop = MULTIPLE_PX * len(busy)
        if stop > start:
            yield self._section(sweep.outputs(start, stop))
            dropped = max(stop - self._context, 0)
            sweep.forget(dropped)
            self._buffer[: self._held - dropped] = self._buffer[dropped : self._held]
            self._origin, self._held = self._origin + dropped, self._held - dropped

    def _section(self, outputs: Outputs) -> WebSection:
        first, lines = self.reported, len(outputs.mask)
        self.reported += lines
        # With the lines round it, so that a fault is seen even where a cut divides it.
        start, inspector = first - self._origin, self._inspector
        around = self._buffer[: min(start + lines + _CHECKED_AFTER_LINES, self._held)]
        scan = inspector.measurer(len(around)).finish(around)
        checks = Checks(scan, inspector.limits, self._sender, self._origin, slice(start, start + lines))
        try:
            checks.before_verdict()
            result = Inspection(inspector, self._id).conclude(outputs, checks, (lines, scan.width), wraps=False)
        except PartError as error:
            failed = Result.failed(self._id, error, inspector.info)
            return WebSection(first, lines, replace(failed, focus=checks.focus()))
        defects = tuple(replace(defect, y=first + defect.y) for defect in result.defects)
        held = (replace(defect, y=defect.y - self._origin) for defect in defects)
        windows = cut_windows(held, self._buffer[: self._held]) if self._inspector.classifier else ()
        return WebSection(first, lines, replace(result, defects=defects, timings_ms={}), windows)
