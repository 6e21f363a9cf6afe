"""Segmenting a scan tile by tile as its lines arrive, with the result that the whole scan would give.

Every line is searched for findings. Only the lines near one are run again with the outline head.
"""

import math
from dataclasses import dataclass

import numpy as np

from flawline.mask import Bools
from flawline.scan import Pixels
from flawline_engine.graph.segmenter import CELL_PX, MULTIPLE_PX, NEARBY_CELLS
from flawline_engine.inspection.outputs import Engine, Outputs

OUTLINED_LINES = 192
_BLOCK_CELLS = MULTIPLE_PX // CELL_PX
_NEARBY_BLOCKS = math.ceil(NEARBY_CELLS / _BLOCK_CELLS)


@dataclass(frozen=True)
class Pass:
    """An engine, and the lines that it needs above and below those that it judges."""

    engine: Engine
    context: int


class Sweep:
    """Each method takes all the lines so far. Tiles start on the network's grid: on blocks of MULTIPLE_PX lines."""

    def __init__(self, find: Pass, outline: Pass, shape: tuple[int, int], threshold: float, *, wraps: bool) -> None:
        """`shape` is the most lines that may come, and the width."""
        self._find, self._outline, self._threshold, self._wraps = find, outline, threshold, wraps
        blocks, columns = math.ceil(shape[0] / MULTIPLE_PX), math.ceil(shape[1] / CELL_PX)
        # A cell that was somehow never searched makes the result an error.
        self._heat = np.full((blocks * _BLOCK_CELLS, columns), np.nan, np.float32)
        self._mask = np.zeros((blocks * MULTIPLE_PX, columns), np.uint8)
        self._wanted, self._outlined = np.zeros(blocks, bool), np.zeros(blocks, bool)
        # The first lines of a full turn wait for its last.
        self._head = self.searched = find.context if wraps else 0

    def can_reach(self, stop: int, arrived: int) -> bool:
        return self.searched < stop <= arrived - self._find.context

    def advance(self, pixels: Pixels, stop: int) -> None:
        """Search one tile, which ends at a `stop` that it can reach, and outline what can be outlined."""
        self._search(pixels, (self.searched, stop))
        self.searched = stop
        self._trace(pixels, final=False)

    def finish(self, pixels: Pixels) -> Outputs:
        """Search all that is left as one tile."""
        lines = len(pixels)
        if self.searched == self._head:
            self._search(pixels, (0, lines))
        else:
            self._search(pixels, (self.searched, lines), *([(0, self._head)] if self._head else []))
        blocks = math.ceil(lines / MULTIPLE_PX)
        if self._wraps and self._wanted[[0, blocks - 1]].any():
            self._wanted[:_NEARBY_BLOCKS] = self._wanted[blocks - 1 - _NEARBY_BLOCKS : blocks] = True
        self._trace(pixels, final=True)
        return self.outputs(0, lines)

    def outputs(self, start: int, stop: int) -> Outputs:
        """For lines that are settled. The arrays are the sweep's own."""
        heat = self._heat[start // CELL_PX : math.ceil(stop / CELL_PX)]
        score = heat.max()
        return Outputs(bool(score <= np.float32(self._threshold)), float(score), self._mask[start:stop], heat)

    def settled_blocks(self) -> Bools:
        """For each leading block that no later line can change: whether a finding is in it or near."""
        searched = max(self.searched // MULTIPLE_PX - _NEARBY_BLOCKS, 0)
        pending = np.flatnonzero(self._wanted & ~self._outlined)
        return self._wanted[: min([searched, *pending[:1].tolist()])]

    def forget(self, lines: int) -> None:
        """Drop whole blocks from the start. The caller drops the same lines of its pixels."""
        for array, step, empty in (
            (self._heat, CELL_PX, np.nan),
            (self._mask, 1, 0),
            (self._wanted, MULTIPLE_PX, 0),
            (self._outlined, MULTIPLE_PX, 0),
        ):
            kept = len(array) - lines // step
            array[:kept] = array[lines // step :]
            array[kept:] = empty
        self.searched -= lines

    def _search(self, pixels: Pixels, *spans: tuple[int, int]) -> None:
        """Several spans of a full turn go through the engine as one tile, each with its own context."""
        context = self._find.context
        firsts = [start - context if self._wraps else max(start - context, 0) for start, _ in spans]
        pieces = [self._cut(pixels, first, stop + context) for first, (_, stop) in zip(firsts, spans, strict=True)]
        found = self._run(self._find, [part for piece in pieces for part in piece]).heat
        for (start, stop), first, piece in zip(spans, firsts, pieces, strict=True):
            top, bottom, offset = start // CELL_PX, math.ceil(stop / CELL_PX), first // CELL_PX
            self._heat[top:bottom] = heat = found[top - offset : bottom - offset]
            found = found[sum(map(len, piece)) // CELL_PX :]
            blocks = (top + np.flatnonzero(heat.max(axis=1) > np.float32(self._threshold))) // _BLOCK_CELLS
            near = np.add.outer(blocks, np.arange(-_NEARBY_BLOCKS, _NEARBY_BLOCKS + 1))
            self._wanted[near.clip(0, len(self._wanted) - 1)] = True

    def _trace(self, pixels: Pixels, *, final: bool) -> None:
        lines, context = len(pixels), self._outline.context
        height, blocks = OUTLINED_LINES + 2 * context, math.ceil(lines / MULTIPLE_PX)
        for block in np.flatnonzero(self._wanted[:blocks] & ~self._outlined[:blocks]).tolist():
            first = block * MULTIPLE_PX - context
            if not self._wraps:
                # At a scan's ends the tile moves inwards and keeps its height, for which code is compiled.
                first = max(min(first, blocks * MULTIPLE_PX - height) if final else first, 0)
            if self._outlined[block] or not (final or 0 <= first <= lines - height):
                continue
            mask = self._run(self._outline, self._cut(pixels, first, first + height)).mask
            start = first + context if first or self._wraps else 0
            at_end = final and not self._wraps and first + height >= lines
            stop = lines if at_end else min(first + height - context, lines)
            self._mask[start:stop] = mask[start - first : stop - first]
            self._outlined[start // MULTIPLE_PX : math.ceil(stop / MULTIPLE_PX)] = True

    def _cut(self, pixels: Pixels, first: int, beyond: int) -> list[Pixels]:
        """The lines of a tile. Those of a full turn go on round the seam, to a whole number of blocks."""
        if not self._wraps:
            return [pixels[first:beyond]]
        lines, beyond = len(pixels), beyond + (first - beyond) % MULTIPLE_PX
        return [pixels[max(first - turn, 0) : beyond - turn] for turn in range(first // lines * lines, beyond, lines)]

    def _run(self, stage: Pass, parts: list[Pixels]) -> Outputs:
        tile = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return stage.engine.run(tile, self._threshold).checked(self._threshold)
