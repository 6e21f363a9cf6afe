"""Finding columns that show nothing: those that keep one value, or copy their neighbour."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flawline.mask import Bools
from flawline.scan import Pixels
from flawline_engine.capture.rows import BLOCK_ROWS, LIT, Rows, run_lengths

KINDS = STUCK, BLACK, WHITE, BRIEFLY_STUCK, STILL = "stuck", "black", "saturated", "briefly stuck", "only noise"
"""Black and saturated columns can be background or glare that good scans have too, so each has a limit of its own."""
_STEP_ROWS, _COMPARED = 32, 12
_FEWEST_SAMPLES = 3


@dataclass(frozen=True)
class DeadColumns:
    kind: str
    columns: range
    rows: range


def find_dead_columns(pixels: Pixels, judged: Bools) -> list[DeadColumns]:
    """The widest run of each kind in each stretch of rows, among the `judged` columns."""
    step = min(_STEP_ROWS, len(pixels) // _COMPARED)
    span = step * _COMPARED
    sampled = pixels[: len(pixels) // span * span : step]
    # The last stretch overlaps the one before, so that it is as long as the others.
    stretches = np.concatenate([sampled, pixels[-span::step]]).reshape(-1, _COMPARED, pixels.shape[1])
    lowest, highest = stretches.min(axis=1), stretches.max(axis=1)
    dead = lowest == highest
    dead[:, 1:] |= (stretches[:, :, 1:] == stretches[:, :, :-1]).all(axis=1)
    dead &= judged
    found = []
    for number in np.flatnonzero(dead.any(axis=1)).tolist():
        top = min(number * span, len(pixels) - span)
        # A camera's gain or shading correction can leave saturated pixels under 255.
        black, white = highest[number] < LIT, lowest[number] >= max(int(highest[number].max()) - 1, LIT)
        for kind, chosen in ((STUCK, ~black & ~white), (BLACK, black), (WHITE, white)):
            widths = run_lengths(dead[number] & chosen)
            if widths[left := int(widths.argmax())]:
                found.append(DeadColumns(kind, range(left, left + widths[left]), range(top, top + span)))
    return found


def find_dead_samples(rows: Rows, columns: NDArray[np.intp], judged: Bools) -> list[DeadColumns]:
    """Among the sampled `columns`: those that are stuck for far fewer rows, and those that have only sensor noise."""
    # The last is for the whole scan.
    dead, found = np.vstack([rows.unchanging, rows.still]) & judged[columns], []
    for block in np.flatnonzero(np.count_nonzero(dead, axis=1) >= _FEWEST_SAMPLES).tolist():
        counts = run_lengths(dead[block])
        if counts[first := int(counts.argmax())] >= _FEWEST_SAMPLES:
            across = range(columns[first], columns[first + counts[first] - 1] + 1)
            if block + 1 < len(dead):
                found.append(DeadColumns(BRIEFLY_STUCK, across, range(block * BLOCK_ROWS, (block + 1) * BLOCK_ROWS)))
            else:
                found.append(DeadColumns(STILL, across, range(len(rows.level))))
    return found
