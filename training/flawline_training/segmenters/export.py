"""From a trained network to its graph, checked against torch, and the known answer with which engines are tested."""

import contextlib

import cv2
import numpy as np
import onnx
from torch import nn

from flawline.errors import ModelError
from flawline.mask import Mask, iou
from flawline.metadata import MIN_SIDE_PX, KnownAnswer
from flawline.scan import Pixels
from flawline_engine.backends import Backend
from flawline_engine.inspection.segmenter import Segmenter, Task
from flawline_engine.inspection.self_test import known_scan
from flawline_training.segmenters.design import Design

_HEAT_TOLERANCE = 2e-3
_MIN_IOU = 0.98


def checked_export[N: nn.Module](
    design: Design[N], network: N, typical: Pixels, unseen: Pixels
) -> tuple[onnx.ModelProto, KnownAnswer]:
    """The known answer is made from the `typical` scan. The graph is checked on that answer and on `unseen`."""
    graph, answer = design.export(network), _known_answer(design, network, typical)
    known = known_scan(answer.good_patch, answer.defective_patch, design.geometry, design.contract.channels)
    for scan in (unseen, known):
        check_parity(graph, design, network, scan, answer.threshold)
    return graph, answer


def check_parity[N: nn.Module](
    graph: onnx.ModelProto, design: Design[N], network: N, scan: Pixels, threshold: float
) -> None:
    """Refuse a graph that differs from the torch model anywhere on a full scan."""
    with contextlib.closing(Segmenter(graph, design.contract, design.geometry, Backend.OPENVINO_F32)) as segmenter:
        outputs = segmenter.run(Task.WHOLE_SCAN, scan, threshold)
    heat, mask = design.run_in_torch(network, scan, threshold)
    error = float(np.abs(outputs.heat - heat).max())
    overlap = iou(outputs.marks(scan.shape[1]), mask)
    if not error <= _HEAT_TOLERANCE or overlap < _MIN_IOU:
        raise ModelError(
            f"the exported graph disagrees with the trained network, so no file was written: "
            f"scores differ by {error:.2g}, and the masks have IoU {overlap:.3f}"
        )


def _known_answer[N: nn.Module](design: Design[N], network: N, scan: Pixels) -> KnownAnswer:
    """A dark blot on the middle of `scan`. Its own threshold lies well between the blot and the rest."""
    geometry, min_defect_px = design.geometry, design.options.min_defect_px
    side = min(max(MIN_SIDE_PX, round(3 * min_defect_px)), geometry.lines.min, geometry.width.min)
    y, x = np.subtract(scan.shape[:2], side) // 2
    good = np.atleast_3d(scan[y : y + side, x : x + side])
    length = min(max(3 * min_defect_px, 24), side - 4)
    ellipse = (side / 2, side / 2), (length, 0.7 * length), 30
    blot = cv2.GaussianBlur(cv2.ellipse(np.zeros((side, side), np.float32), ellipse, (1,), cv2.FILLED), (0, 0), 1)
    defective = (good * (1 - 0.8 * blot[:, :, None])).astype(np.uint8)

    pixels = known_scan(good.tobytes(), defective.tobytes(), geometry, design.contract.channels)
    heat, _ = design.run_in_torch(network, pixels, 0.5)
    score, usual = float(heat.max()), float(np.median(heat))
    # A network that has hardly learnt has no level between the two on which all engines would agree.
    is_clear = score - usual >= 4 * design.contract.tolerance
    threshold = (score + usual) / 2 if is_clear else max(float(heat.min()) / 2, 1e-9)
    _, mask = design.run_in_torch(network, pixels, threshold)
    runs = tuple(Mask.from_array(mask).runs.tolist())
    return KnownAnswer(good.tobytes(), defective.tobytes(), threshold, score, runs)
