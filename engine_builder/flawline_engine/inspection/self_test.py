"""The known answer that an engine must reproduce before it judges a part."""

import math
from collections.abc import Callable

import numpy as np

from flawline.errors import EngineError
from flawline.mask import Bools, Mask, iou
from flawline.metadata import Geometry, KnownAnswer
from flawline.scan import Pixels
from flawline_engine.inspection.outputs import Outputs

SCORE_TOLERANCE = 0.02
"""How far a score may differ between backends and precisions."""
MIN_IOU = 0.8


def known_scan(good_patch: bytes, defective_patch: bytes, geometry: Geometry) -> Pixels:
    """A grey scan of the typical size: mirror images of a good patch, one of which has a defect."""
    side = math.isqrt(len(good_patch))
    good, defective = (np.frombuffer(p, np.uint8).reshape(side, side) for p in (good_patch, defective_patch))
    lines, width = geometry.lines.typical, geometry.width.typical
    scan = np.pad(good, ((0, lines - side), (0, width - side)), mode="symmetric")
    # Every second mirror image is the right way round.
    y, x = ((size - side) // (4 * side) * 2 * side for size in (lines, width))
    scan[y : y + side, x : x + side] = defective
    return scan


def unpack_mask(outputs: Outputs, width: int) -> Bools:
    return np.unpackbits(outputs.mask, axis=1, count=width).view(bool)


def self_test(segment: Callable[[Pixels, float], Outputs], answer: KnownAnswer, geometry: Geometry) -> None:
    scan = known_scan(answer.good_patch, answer.defective_patch, geometry)
    lines, width = scan.shape
    outputs = segment(scan, answer.threshold)
    overlap = iou(unpack_mask(outputs, width), Mask(lines, width, np.array(answer.mask_runs, np.int64)).to_array())
    if outputs.ok or not abs(outputs.score - answer.score) <= SCORE_TOLERANCE or overlap < MIN_IOU:
        raise EngineError(
            f"the engine failed its self-test: it gave a known defect the score {outputs.score:.4f} "
            f"(expected {answer.score:.4f}) and a mask with IoU {overlap:.2f} (expected {MIN_IOU} or more)"
        )
