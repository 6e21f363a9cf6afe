"""The one driver of tiles. It segments a scan or a web as its rows arrive, with the result of running it whole.

Every row is searched for cells over the threshold. Only the rows near such a cell are run again, for their mask.
A tile starts on a block: a run of as many rows as the model's stride.
"""

import math

import numpy as np

from flawline.contract import CELL_PX
from flawline.mask import Bools
from flawline.scan import Pixels
from flawline_engine.inspection.segmenter import Outputs, Segmenter, Task

_TAIL_ROWS, _SHORT_TILE_ROWS = 128, 160
"""A part's last early tile is short, and is due this long before its last row. So a camera never outruns it."""
_LAST_ROWS = 48
"""This close to a scan's usual end, a tile would only hold up the last one."""
_ONE_TILE_PX = 6_000_000
"""A scan up to this size that has arrived whole is not cut up."""
_SHORT_WEB_TILE_ROWS = 256

Span = tuple[int, int]
"""A first row, and the row after the last."""


def plan_stops(segmenter: Segmenter) -> list[int]:
    """Where the tiles end that can be searched before a part's last row has come."""
    contract, geometry = segmenter.contract, segmenter.geometry
    context, long_rows = segmenter.context_rows(Task.SEARCH), segmenter.tile_rows(Task.SEARCH)
    start = context if geometry.full_turn else 0
    short_rows = contract.in_strides(_SHORT_TILE_ROWS)
    blocks = (geometry.lines.typical - _TAIL_ROWS - context - short_rows - start) // contract.stride_px
    rows = blocks * contract.stride_px
    if not segmenter.tiles_parts or rows < long_rows // 2:
        return []
    # Tiles of one length share their compiled code.
    count = math.ceil(rows / long_rows)
    length = blocks // count * contract.stride_px
    return [*range(start + length, start + count * length + 1, length), start + rows + short_rows]


class TiledScan:
    """Each method takes all the rows so far. One thread at a time may call."""

    def __init__(
        self, segmenter: Segmenter, threshold: float, width: int, *, web_rows: int | None = None, prepare: bool = False
    ) -> None:
        """For a web, `web_rows` is the most that are held at once. `prepare` compiles code for each searched shape."""
        self._segmenter, self._threshold, self._prepare = segmenter, threshold, prepare
        self._is_web = web_rows is not None
        self._wraps = segmenter.geometry.full_turn and not self._is_web
        self._context = segmenter.context_rows(Task.SEARCH)
        self._block_rows = segmenter.contract.stride_px
        self._spread_blocks = math.ceil(segmenter.contract.mask_spread_cells * CELL_PX / self._block_rows)
        self.stops = [] if self._is_web else plan_stops(segmenter)

        blocks, columns = self._blocks_in(web_rows or segmenter.geometry.lines.max), math.ceil(width / CELL_PX)
        # A cell that was somehow never searched makes the result an error.
        self._heat = np.full((blocks * self._block_rows // CELL_PX, columns), np.nan, np.float32)
        self._mask = np.zeros((blocks * self._block_rows, columns), np.uint8)
        self._needs_outline, self._has_outline = np.zeros(blocks, bool), np.zeros(blocks, bool)
        # The first rows of a full turn wait for its last, which are their context.
        self._waiting_rows = self._searched_to = self._context if self._wraps else 0

    def tiles_arrived(self, rows: int) -> int:
        """How many of a part's early tiles are there, searched or not. Any thread may call."""
        if rows >= self._segmenter.geometry.lines.typical - _LAST_ROWS:
            return 0
        return sum(stop + self._context <= rows for stop in self.stops)

    def next_stop(self, rows: int) -> int | None:
        """Where the tile ends that `advance` would search."""
        if self._is_web:
            lengths = self._segmenter.tile_rows(Task.SEARCH), self._segmenter.contract.in_strides(_SHORT_WEB_TILE_ROWS)
            stops = [self._searched_to + length for length in lengths]
        else:
            stops = self.stops[: self.tiles_arrived(rows)]
        return next((stop for stop in stops if self._can_search_to(stop, rows)), None)

    def advance(self, pixels: Pixels) -> None:
        """Search the next tile if it has arrived, and outline what can be outlined."""
        if stop := self.next_stop(len(pixels)):
            self._advance_to(stop, pixels)

    def finish(self, pixels: Pixels) -> Outputs:
        """Do all that is left, now that the last row has come."""
        rows, width = pixels.shape[:2]
        if not (self._is_web or self._segmenter.tiles_parts):
            return self._segmenter.run(Task.WHOLE_SCAN, pixels, self._threshold, prepare=self._prepare)
        if self._searched_to > self._waiting_rows or rows * width > _ONE_TILE_PX:
            # The short tile is of use only before the last row.
            for stop in self.stops[:-1]:
                if self._can_search_to(stop, rows):
                    self._advance_to(stop, pixels)
        if self._searched_to == self._waiting_rows:
            self._search(pixels, [(0, rows)])
        elif self._wraps:
            self._search(pixels, [(self._searched_to, rows), (0, self._waiting_rows)])
        else:
            self._search(pixels, [(self._searched_to, rows)])
        if self._wraps:
            self._spread_across_seam(rows)
        self._outline(pixels, final=True)
        return self.outputs(0, rows)

    def outputs(self, start: int, stop: int) -> Outputs:
        """For rows that are settled. The arrays are this object's own."""
        heat = self._heat[start // CELL_PX : math.ceil(stop / CELL_PX)]
        score = heat.max()
        ok = bool(score <= np.float32(self._threshold))
        return Outputs(ok, float(score), self._mask[start:stop], heat).checked(self._threshold)

    def settled_blocks(self) -> Bools:
        """For each leading block that no later row can change: whether a defect is in it or near."""
        settled = max(self._searched_to // self._block_rows - self._spread_blocks, 0)
        unfinished = np.flatnonzero(self._needs_outline & ~self._has_outline)
        return self._needs_outline[: unfinished.min(initial=settled)]

    def forget(self, rows: int) -> None:
        """Drop whole blocks from a web's start. The caller drops the same rows of its pixels."""
        for array, step, empty in (
            (self._heat, CELL_PX, np.nan),
            (self._mask, 1, 0),
            (self._needs_outline, self._block_rows, False),
            (self._has_outline, self._block_rows, False),
        ):
            kept = len(array) - rows // step
            array[:kept] = array[rows // step :]
            array[kept:] = empty
        self._searched_to -= rows

    def _can_search_to(self, stop: int, rows: int) -> bool:
        return self._searched_to < stop <= rows - self._context

    def _advance_to(self, stop: int, pixels: Pixels) -> None:
        self._search(pixels, [(self._searched_to, stop)])
        self._searched_to = stop
        self._outline(pixels, final=False)

    def _search(self, pixels: Pixels, spans: list[Span]) -> None:
        """The spans go through the engine as one tile, each with its own context."""
        pieces: list[Pixels] = []
        places_in_tile = []
        for start, stop in spans:
            above = self._context if self._wraps else min(self._context, start)
            places_in_tile.append(sum(map(len, pieces)) + above)
            pieces += self._cut(pixels, start - above, stop + self._context)
        tile_heat = self._segmenter.run(Task.SEARCH, _joined(pieces), self._threshold, prepare=self._prepare).heat
        for (start, stop), place in zip(spans, places_in_tile, strict=True):
            heat = self._heat[start // CELL_PX : math.ceil(stop / CELL_PX)]
            heat[:] = tile_heat[place // CELL_PX :][: len(heat)]
            rows_over = start + CELL_PX * np.flatnonzero(heat.max(axis=1) > np.float32(self._threshold))
            spread = np.arange(-self._spread_blocks, self._spread_blocks + 1)
            blocks_near = np.add.outer(rows_over // self._block_rows, spread)
            self._needs_outline[blocks_near.clip(0, len(self._needs_outline) - 1)] = True

    def _spread_across_seam(self, rows: int) -> None:
        """A defect at one end of a full turn can have marks at the other. The last block may be a short one."""
        last, spread = self._blocks_in(rows) - 1, self._spread_blocks
        if self._needs_outline[0] or self._needs_outline[last]:
            self._needs_outline[:spread] = self._needs_outline[max(last - spread, 0) : last + 1] = True

    def _outline(self, pixels: Pixels, *, final: bool) -> None:
        """Run a tile for each block that needs its mask. Before the `final` call, only where all its rows are there."""
        rows, blocks = len(pixels), self._blocks_in(len(pixels))
        context = self._segmenter.context_rows(Task.OUTLINE)
        height = self._segmenter.tile_rows(Task.OUTLINE) + 2 * context
        for block in np.flatnonzero(self._needs_outline[:blocks] & ~self._has_outline[:blocks]).tolist():
            if self._has_outline[block]:
                continue
            top = block * self._block_rows - context
            if not self._wraps:
                # At a scan's ends the tile moves inwards and keeps its height, for which code is compiled.
                lowest_top = blocks * self._block_rows - height if final else top
                top = max(min(top, lowest_top), 0)
            bottom = top + height
            if not final and (top < 0 or bottom > rows):
                continue
            mask = self._segmenter.run(Task.OUTLINE, _joined(self._cut(pixels, top, bottom)), self._threshold).mask
            # A tile's context is not judged, unless the scan itself ends there.
            start = 0 if top == 0 and not self._wraps else top + context
            stop = rows if final and bottom >= rows and not self._wraps else min(bottom - context, rows)
            self._mask[start:stop] = mask[start - top : stop - top]
            self._has_outline[start // self._block_rows : self._blocks_in(stop)] = True

    def _cut(self, pixels: Pixels, top: int, bottom: int) -> list[Pixels]:
        """The rows of a tile. Those of a full turn go on round the seam, to a whole number of blocks."""
        if not self._wraps:
            return [pixels[top:bottom]]
        rows, bottom = len(pixels), top + self._segmenter.contract.in_strides(bottom - top)
        turn_starts = range(top // rows * rows, bottom, rows)
        return [pixels[max(top - turn_start, 0) : bottom - turn_start] for turn_start in turn_starts]

    def _blocks_in(self, rows: int) -> int:
        return math.ceil(rows / self._block_rows)


def _joined(pieces: list[Pixels]) -> Pixels:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
