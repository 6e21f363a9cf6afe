"""What counts as one defect, and the list of them in a rejected scan.

Marks are one defect if their cells touch, at a side or a corner, or across the seam of a full turn. Serving,
training and evaluation all count by this rule.
"""

import functools
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from flawline.contract import CELL_PX
from flawline.mask import Bools, Mask
from flawline.result import MAX_DEFECTS, Defect
from flawline_engine.inspection.segmenter import Outputs

Ints = NDArray[np.integer]
Bits = NDArray[np.uint8]
"""Each byte holds the marks of one row of one cell, as `np.packbits` leaves them."""


@dataclass(frozen=True)
class Groups:
    """The defects among some cells. Both arrays are (rows, columns)."""

    numbers: Ints
    """Each cell's defect, or 0. Not every number is used."""
    is_continued: Bools
    """True for the cells at the top of a full turn that continue a defect from its end."""


def group_cells(cells: Bools, *, wraps: bool) -> Groups:
    """With `wraps`, the first and the last row of cells are neighbours."""
    count, labels = cv2.connectedComponents(cells.view(np.uint8), connectivity=8)
    pieces = np.asarray(labels, np.int32)
    number_of, is_continued = np.arange(count), np.zeros(count, bool)
    if wraps:
        first, last = pieces[0].tolist(), pieces[-1].tolist()
        straight_and_diagonal = (first, last), (first[1:], last[:-1]), (first[:-1], last[1:])
        neighbours = {pair for tops, bottoms in straight_and_diagonal for pair in zip(tops, bottoms, strict=True)}
        for top, bottom in neighbours:
            if top and bottom:
                number_of[number_of == number_of[top]] = number_of[bottom]
                is_continued[top] = True
        # A piece that reaches both ends goes all the way round, and stays where it is.
        is_continued[last] = False
    return Groups(number_of[pieces], is_continued[pieces])


def number_defects(marks: Bools, *, wraps: bool = False) -> Ints:
    """For each marked pixel of a whole scan, in reading order: a number that it shares with its defect alone."""
    y, x = np.divmod(np.flatnonzero(marks), marks.shape[1])
    cells = np.zeros([-(-side // CELL_PX) for side in marks.shape], bool)
    cells[y // CELL_PX, x // CELL_PX] = True
    numbers: Ints = group_cells(cells, wraps=wraps).numbers[y // CELL_PX, x // CELL_PX]
    return numbers


def describe(
    outputs: Outputs,
    threshold: float,
    width: int,
    spread_cells: int,
    px_per_mm: float | None,
    *,
    wraps: bool,
    kind: str | None = None,
) -> tuple[Mask, tuple[Defect, ...], int]:
    """The mask of a rejected scan, its strongest defects, and how many there are in all.

    A cell that is over the threshold counts as marked, so a crack that fades and comes back is one defect. A group
    that is nowhere over is dropped, and one with no marks is filled. The work grows with the marked rows alone.
    """
    rows, is_over = len(outputs.mask), outputs.heat > np.float32(threshold)
    cell_rows = _cell_rows_near(is_over, spread_cells, wraps=wraps)
    is_over, heat = is_over[cell_rows], outputs.heat[cell_rows]

    # (rows of cells, rows of a cell, columns of cells)
    pixel_rows = np.add.outer(cell_rows * CELL_PX, np.arange(CELL_PX))
    on_scan = (pixel_rows < rows)[:, :, None] * np.packbits(np.ones(width, bool))
    bits = outputs.mask[np.minimum(pixel_rows, rows - 1)] & on_scan
    is_marked = bits.any(axis=1)

    has_both_ends = cell_rows[0] == 0 and cell_rows[-1] == len(outputs.heat) - 1
    groups = group_cells(is_over | is_marked, wraps=wraps and has_both_ends)
    numbers, count = groups.numbers, int(groups.numbers.max()) + 1
    peaks = np.zeros(count, np.float32)
    np.maximum.at(peaks, numbers[is_over], heat[is_over])
    group_is_over = np.bincount(numbers[is_over], minlength=count) > 0
    group_is_marked = np.bincount(numbers[is_marked], minlength=count) > 0
    bits *= group_is_over[numbers][:, None]
    bits = np.where((is_over & ~group_is_marked[numbers])[:, None], on_scan, bits)

    row, column = np.nonzero(bits.any(axis=1))
    # What continues across the seam is measured as if it lay below the last row.
    cell_y = cell_rows[row] * CELL_PX + rows * groups.is_continued[row, column]
    boxes = _Boxes(numbers[row, column], column * CELL_PX, cell_y, bits[row, :, column])
    defects = boxes.strongest(peaks[boxes.numbers], rows, px_per_mm, kind)

    marks = np.unpackbits(bits[pixel_rows < rows], axis=1, count=width).view(bool)
    return Mask.from_rows(rows, pixel_rows[pixel_rows < rows], marks), defects, len(boxes.numbers)


def _cell_rows_near(is_over: Bools, spread_cells: int, *, wraps: bool) -> Ints:
    """The rows of cells that can hold marks. One more after each band of them keeps the bands apart."""
    near = np.add.outer(np.flatnonzero(is_over.any(axis=1)), np.arange(-spread_cells, spread_cells + 2))
    return np.unique(near % len(is_over) if wraps else near.clip(0, len(is_over) - 1))


class _Boxes:
    """The box and the area of each defect, from its marked cells. Arrays keep this fast for thousands."""

    def __init__(self, number: Ints, x: Ints, y: Ints, bits: Bits) -> None:
        """For each cell: its defect, its corner, and its eight bytes."""
        order = np.argsort(number, kind="stable")
        number, x, y, bits = number[order], x[order], y[order], bits[order]
        self.numbers, firsts = np.unique(number, return_index=True)
        marked_columns = np.unpackbits(np.bitwise_or.reduce(bits, axis=1)[:, None], axis=1)
        marked_rows = bits > 0
        self._left = np.minimum.reduceat(x + marked_columns.argmax(axis=1), firsts)
        self._right = np.maximum.reduceat(x + CELL_PX - marked_columns[:, ::-1].argmax(axis=1), firsts)
        self._top = np.minimum.reduceat(y + marked_rows.argmax(axis=1), firsts)
        self._bottom = np.maximum.reduceat(y + CELL_PX - marked_rows[:, ::-1].argmax(axis=1), firsts)
        self._area = np.add.reduceat(np.bitwise_count(bits).sum(axis=1, dtype=np.int64), firsts)

    def strongest(
        self, peaks: NDArray[np.float32], rows: int, px_per_mm: float | None, kind: str | None
    ) -> tuple[Defect, ...]:
        width, height = self._right - self._left, np.minimum(self._bottom - self._top, rows)
        fields = [self._left, self._top % rows, width, height, self._area, peaks]
        if px_per_mm:
            fields += width / px_per_mm, height / px_per_mm, self._area / px_per_mm**2
        listed = np.lexsort((-self._area, -peaks))[:MAX_DEFECTS]
        return tuple(
            map(functools.partial(Defect, kind=kind), *(field[listed].tolist() for field in fields), strict=True)
        )
