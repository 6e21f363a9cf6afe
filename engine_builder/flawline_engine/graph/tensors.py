"""The names and shapes that every model file's graph has. docs/model-file.md describes them."""

import math

from flawline.contract import CELL_PX

PIXELS, THRESHOLD = "pixels", "threshold"
OK, SCORE, MASK, HEAT = OUTPUTS = "ok", "score", "mask", "heat"
TURN = "turn/"
"""`turn/x` is `x` with the other end of a full turn added or taken off again. A tile does without that step."""

CONFIDENCES = "confidences"
PATCH = "patch"
"""In a classifier: the patch once it is grey and scaled, as (batch, 1, side, side) floats."""


def output_shapes(rows: int, width: int) -> dict[str, tuple[int, ...]]:
    """A segmenter's."""
    columns = math.ceil(width / CELL_PX)
    return {OK: (1,), SCORE: (1,), MASK: (rows, columns), HEAT: (math.ceil(rows / CELL_PX), columns)}
