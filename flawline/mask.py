"""A defect mask as run lengths, so that a clean part costs nothing to hold or send."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Mask:
    """Runs alternate clean, defective, clean... in reading order. What follows the last run is clean.

    The runs count square cells of `cell_px` pixels. Cells are larger than a pixel only after `coarsened`.
    """

    lines: int
    width: int
    runs: NDArray[np.int64]
    cell_px: int = 1

    @classmethod
    def clean(cls, lines: int, width: int) -> Self:
        return cls(lines, width, np.zeros(0, np.int64))

    @classmethod
    def from_array(cls, array: Bools) -> Self:
        rows = np.flatnonzero(array.any(axis=1))
        return cls.from_rows(len(array), rows, array[rows])

    @classmethod
    def from_rows(cls, lines: int, rows: NDArray[np.intp], marks: Bools) -> Self:
        """Build a mask from `marks`, of shape (len(rows), width). All other rows are clean."""
        width = marks.shape[1]
        changes = np.flatnonzero(np.diff(marks, axis=1, prepend=False, append=False))
        row, column = np.divmod(changes, width + 1)
        edges = rows[row] * width + column
        # A run that ends one row and a run that starts the next share an edge: they are one run.
        shared = np.flatnonzero(edges[1:] == edges[:-1])
        edges = np.delete(edges, np.concatenate([shared, shared + 1]))
        return cls(lines, width, np.diff(edges, prepend=0))

    def to_array(self) -> Bools:
        """(lines, width)"""
        cell = self.cell_px
        rows, columns = -(-self.lines // cell), -(-self.width // cell)
        flat = np.zeros(rows * columns, bool)
        if len(self.runs):
            start = self.runs[0]
            flat[start : self.runs.sum()] = np.repeat(np.arange(1, len(self.runs)) % 2 == 1, self.runs[1:])
        cells = flat.reshape(rows, columns)
        if cell == 1:
            return cells
        return cells.repeat(cell, axis=0).repeat(cell, axis=1)[: self.lines, : self.width]

    def coarsened(self) -> Mask:
        """The mask in cells twice as large. It covers every pixel that this one covers."""
        cell = 2 * self.cell_px
        cells = self.to_array()
        for axis in (0, 1):
            cells = np.logical_or.reduceat(cells, np.arange(0, cells.shape[axis], cell), axis=axis)
        return Mask(self.lines, self.width, Mask.from_array(cells).runs, cell)


def iou(first: Bools, second: Bools) -> float:
    """Intersection over union. Two empty masks agree."""
    union = np.count_nonzero(first | second)
    return float(np.count_nonzero(first & second) / union) if union else 1.0
