"""From the graph's packed mask to a list of defects. The work grows with the marked lines, not the scan."""

import cv2
import numpy as np
from numpy.typing import NDArray

from flawline.mask import Bools, Mask
from flawline.metadata import Geometry
from flawline.result import MAX_DEFECTS, Defect
from flawline.scan import Floats
from flawline_engine.backends.base import Outputs
from flawline_engine.graph import CELL_PX

Ints = NDArray[np.int64]


def describe(
    outputs: Outputs, threshold: float, width: int, geometry: Geometry
) -> tuple[Mask, tuple[Defect, ...], int]:
    """The mask of a rejected scan, its strongest defects, and how many there are in all."""
    lines = len(outputs.mask)
    rows, marks = _marked_rows(outputs, threshold, width)
    count, labels = cv2.connectedComponents(marks.view(np.uint8), connectivity=8)
    # From here on, one entry for each horizontal run of marked pixels.
    changes = np.flatnonzero(np.diff(marks, axis=1, prepend=False, append=False))
    row, start = np.divmod(changes[::2], width + 1)
    length = changes[1::2] - changes[::2]
    label, y = labels[row, start].astype(np.int64), rows[row]
    peak = _run_peaks(outputs.heat, y, start, length)
    if geometry.full_turn and rows[0] == 0 and rows[-1] == lines - 1:
        label, y = _join_across_seam(label, y, labels[0], labels[-1], count, lines)

    order = np.argsort(label, kind="stable")
    firsts = np.flatnonzero(np.diff(label[order], prepend=-1))
    left, top = (np.minimum.reduceat(values[order], firsts) for values in (start, y))
    right, bottom, peak = (np.maximum.reduceat(v[order], firsts) for v in (start + length, y + 1, peak))
    area = np.add.reduceat(length[order], firsts)
    strongest = np.lexsort((-area, -peak))[:MAX_DEFECTS]
    columns = (left, top, right - left, np.minimum(bottom - top, lines), area, peak)
    defects = tuple(
        Defect.scaled(x, y, across, down, area_px, score, geometry.px_per_mm)
        for x, y, across, down, area_px, score in zip(*(column[strongest].tolist() for column in columns), strict=True)
    )
    return Mask.from_rows(lines, rows, marks), defects, len(firsts)


def _marked_rows(outputs: Outputs, threshold: float, width: int) -> tuple[NDArray[np.intp], Bools]:
    """The lines that hold marks, with the line after each band of them to keep the bands apart."""
    packed = _with_unoutlined_cells(outputs.mask, outputs.heat > np.float32(threshold), width)
    used = packed.any(axis=1)
    used[1:] |= used[:-1].copy()
    rows = np.flatnonzero(used)
    return rows, np.unpackbits(packed[rows], axis=1, count=width).view(bool)


def _with_unoutlined_cells(packed: NDArray[np.uint8], over: Bools, width: int) -> NDArray[np.uint8]:
    """Mark whole cells for each finding that has no outline, so that every reason to reject is shown."""
    packed = packed.copy()
    packed[:, -1] &= np.uint8(0xFF << (-width % 8) & 0xFF)
    outlined = np.bitwise_or.reduceat(packed, np.arange(0, len(packed), CELL_PX)) > 0
    count, findings = cv2.connectedComponents(over.view(np.uint8), connectivity=8)
    bare = np.ones(count, bool)
    bare[findings[cv2.dilate(outlined.view(np.uint8), np.ones((3, 3), np.uint8)) > 0]] = False
    bare[0] = False
    if bare.any():
        packed[bare[findings].repeat(CELL_PX, axis=0)[: len(packed)]] = 0xFF
    return packed


def _run_peaks(heat: Floats, y: Ints, start: Ints, length: Ints) -> Floats:
    first = y // CELL_PX * heat.shape[1] + start // CELL_PX
    beyond = first + (start % CELL_PX + length - 1) // CELL_PX + 1
    # Every second entry is the maximum between two runs, which is not wanted.
    bounds = np.stack([first, beyond], axis=1).ravel()
    return np.asarray(np.maximum.reduceat(np.append(heat, np.float32(0)), bounds)[::2], np.float32)


def _join_across_seam(
    label: Ints, y: Ints, first: NDArray[np.generic], last: NDArray[np.generic], count: int, lines: int
) -> tuple[Ints, Ints]:
    """Give regions that touch across the seam one label, and move the upper ones below the last line."""
    joined, moved = np.arange(count), np.zeros(count, bool)
    for upper, lower in ((first, last), (first[1:], last[:-1]), (first[:-1], last[1:])):
        for top, bottom in set(zip(upper.tolist(), lower.tolist(), strict=True)):
            if top and bottom:
                joined[joined == joined[top]] = joined[bottom]
                moved[top] = True
    # A region that reaches both ends goes all the way round, and stays where it is.
    moved[last.astype(np.int64)] = False
    return joined[label], y + lines * moved[label]
