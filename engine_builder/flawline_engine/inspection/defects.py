"""From the graph's packed mask to a list of defects. The work grows with the marked lines, not the scan."""

import functools

import cv2
import numpy as np
from numpy.typing import NDArray

from flawline.mask import Mask
from flawline.result import MAX_DEFECTS, Defect
from flawline_engine.graph.segmenter import CELL_PX, NEARBY_CELLS
from flawline_engine.inspection.outputs import Outputs

Ints = NDArray[np.int64]


def describe(
    outputs: Outputs, threshold: float, width: int, px_per_mm: float | None, *, wraps: bool, kind: str | None = None
) -> tuple[Mask, tuple[Defect, ...], int]:
    """The mask of a rejected scan, its strongest defects, and how many there are in all.

    A defect is a connected group of cells that are marked or over the threshold, so a crack that fades and
    comes back is one defect. A group that is nowhere over is dropped. One with no outline is marked cell by cell.
    """
    lines, over = len(outputs.mask), outputs.heat > np.float32(threshold)
    # The rows of cells that can hold marks, and one more to keep the bands of them apart.
    near = np.add.outer(np.flatnonzero(over.any(axis=1)), np.arange(-NEARBY_CELLS, NEARBY_CELLS + 2))
    rows = np.unique(near % len(over) if wraps else near.clip(0, len(over) - 1))
    line = np.add.outer(rows * CELL_PX, np.arange(CELL_PX))
    # (rows, lines of a cell, columns): the bits that lie inside the scan, and those that are marked.
    inside = (line < lines)[:, :, None] * np.packbits(np.ones(width, bool))
    cells, over = outputs.mask[np.minimum(line, lines - 1)] & inside, over[rows]
    marked = cells.any(axis=1)

    count, pieces = cv2.connectedComponents((over | marked).view(np.uint8), connectivity=8)
    joined, moved = np.arange(count), np.zeros(count, bool)
    if wraps and rows[0] == 0 and rows[-1] == len(outputs.heat) - 1:
        _join_across_seam(pieces[0].tolist(), pieces[-1].tolist(), joined, moved)
    groups = joined[pieces]
    real, outlined = (np.bincount(groups[chosen], minlength=count) > 0 for chosen in (over, marked))
    cells = np.where((over & ~outlined[groups])[:, None], inside, cells * real[groups][:, None])

    row, column = np.nonzero(cells.any(axis=1))
    bits, group = cells[row, :, column], groups[row, column]
    across, down = np.unpackbits(np.bitwise_or.reduce(bits, axis=1)[:, None], axis=1), bits > 0
    x, y = column * CELL_PX, rows[row] * CELL_PX + lines * moved[pieces[row, column]]
    order = np.argsort(group, kind="stable")
    firsts = np.flatnonzero(np.diff(group[order], prepend=-1))
    left, top = (np.minimum.reduceat((at + on.argmax(axis=1))[order], firsts) for at, on in ((x, across), (y, down)))
    right, bottom = (
        np.maximum.reduceat((at + CELL_PX - on[:, ::-1].argmax(axis=1))[order], firsts)
        for at, on in ((x, across), (y, down))
    )
    area = np.add.reduceat(np.bitwise_count(bits).sum(axis=1, dtype=np.int64)[order], firsts)
    peaks = np.zeros(count, np.float32)
    np.maximum.at(peaks, groups[over], outputs.heat[rows][over])
    peak = peaks[group[order[firsts]]]

    strongest = np.lexsort((-area, -peak))[:MAX_DEFECTS]
    figures = [left, top % lines, right - left, np.minimum(bottom - top, lines), area, peak]
    if px_per_mm:
        figures += figures[2] / px_per_mm, figures[3] / px_per_mm, area / px_per_mm**2
    make = functools.partial(Defect, kind=kind)
    defects = tuple(map(make, *(figure[strongest].tolist() for figure in figures)))
    marks = np.unpackbits(cells[line < lines], axis=1, count=width).view(bool)
    return Mask.from_rows(lines, line[line < lines], marks), defects, len(firsts)


def _join_across_seam(first: list[int], last: list[int], joined: Ints, moved: NDArray[np.bool_]) -> None:
    """Give pieces that touch across the seam one number, and note the upper ones, which move below the last line."""
    for upper, lower in ((first, last), (first[1:], last[:-1]), (first[:-1], last[1:])):
        for top, bottom in set(zip(upper, lower, strict=True)):
            if top and bottom:
                joined[joined == joined[top]] = joined[bottom]
                moved[top] = True
    # A piece that reaches both ends goes all the way round, and stays where it is.
    moved[last] = False
