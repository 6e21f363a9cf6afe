"""Making the defective scan, and the answer to it, with which engines are tested."""

import cv2
import numpy as np

from flawline.mask import Mask
from flawline.metadata import MIN_SIDE_PX, Geometry, KnownAnswer
from flawline.scan import Pixels
from flawline_engine.graph.segmenter import Processing
from flawline_engine.inspection.self_test import known_scan
from flawline_training.segmenters.export import run_in_torch
from flawline_training.segmenters.networks import Network

_MIN_MARGIN = 0.04
"""Twice what a score may differ between engines."""


def make_known_answer(
    network: Network, processing: Processing, geometry: Geometry, scan: Pixels, min_defect_px: float
) -> KnownAnswer:
    """A dark blot on the middle of `scan`. Its own threshold lies well between the blot and the rest."""
    side = min(max(MIN_SIDE_PX, round(3 * min_defect_px)), geometry.lines.min, geometry.width.min)
    y, x = (np.subtract(scan.shape, side)) // 2
    good = scan[y : y + side, x : x + side]
    size = min(max(3 * min_defect_px, 24), side - 4)
    blot = cv2.ellipse(
        np.zeros(good.shape, np.float32), ((side / 2, side / 2), (size, 0.7 * size), 30), (1,), cv2.FILLED
    )
    defective = (good * (1 - 0.8 * cv2.GaussianBlur(blot, (0, 0), 1))).astype(np.uint8)

    pixels = known_scan(good.tobytes(), defective.tobytes(), geometry)
    heat, _ = run_in_torch(network, processing, pixels, 0.5)
    score, usual = float(heat.max()), float(np.median(heat))
    # A network that has hardly learnt has no level between the two on which all engines would agree.
    threshold = (score + usual) / 2 if score - usual >= 2 * _MIN_MARGIN else max(float(heat.min()) / 2, 1e-9)
    _, mask = run_in_torch(network, processing, pixels, threshold)
    runs = tuple(Mask.from_array(mask).runs.tolist())
    return KnownAnswer(good.tobytes(), defective.tobytes(), threshold, score, runs)
