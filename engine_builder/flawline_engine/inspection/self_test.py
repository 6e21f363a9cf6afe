"""The known answer that an engine must reproduce before it judges a part."""

import math

import numpy as np

from flawline.errors import EngineError
from flawline.mask import Mask, iou
from flawline.metadata import Geometry, KnownAnswer
from flawline.scan import Pixels
from flawline_engine.inspection.segmenter import Segmenter
from flawline_engine.inspection.tiled_scan import TiledScan

MIN_IOU = 0.8


def known_scan(good_patch: bytes, defective_patch: bytes, geometry: Geometry, channels: int) -> Pixels:
    """A scan of the typical size: mirror images of a good patch, one of which has a defect."""
    side = math.isqrt(len(good_patch) // channels)
    good, defective = (np.frombuffer(p, np.uint8).reshape(side, side, channels) for p in (good_patch, defective_patch))
    rows, width = geometry.lines.typical, geometry.width.typical
    scan = np.pad(good, ((0, rows - side), (0, width - side), (0, 0)), mode="symmetric")
    # Every second mirror image is the right way round.
    y, x = ((size - side) // (4 * side) * 2 * side for size in (rows, width))
    scan[y : y + side, x : x + side] = defective
    return scan[:, :, 0] if channels == 1 else scan


def self_test(segmenter: Segmenter, answer: KnownAnswer, *, prepare: bool = False, early_tiles: int = 0) -> None:
    """The scan goes the way of a part of which `early_tiles` were searched before its last row."""
    scan = known_scan(answer.good_patch, answer.defective_patch, segmenter.geometry, segmenter.contract.channels)
    rows, width = scan.shape[:2]
    tiles = TiledScan(segmenter, answer.threshold, width, prepare=prepare)
    if early_tiles:
        arrived = next(count for count in range(rows) if tiles.tiles_arrived(count) == early_tiles)
        for _ in range(early_tiles):
            tiles.advance(scan[:arrived])
    outputs = tiles.finish(scan)
    overlap = iou(outputs.marks(width), Mask(rows, width, np.array(answer.mask_runs, np.int64)).to_array())
    if outputs.ok or not abs(outputs.score - answer.score) <= segmenter.contract.tolerance or overlap < MIN_IOU:
        raise EngineError(
            f"the engine failed its self-test: it gave a known defect the score {outputs.score:.4f} "
            f"(expected {answer.score:.4f}) and a mask with IoU {overlap:.2f} (expected {MIN_IOU} or more)"
        )
