"""From a trained network to the ONNX graph, checked against torch, and back."""

import contextlib
import io
import logging
import math
import warnings
from collections.abc import Mapping
from typing import Literal

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from flawline.errors import ModelError
from flawline.mask import Bools, iou
from flawline.metadata import Geometry
from flawline.scan import Floats, Pixels
from flawline_engine.backends import Backend
from flawline_engine.graph.builder import OPSET
from flawline_engine.graph.segmenter import (
    BORDER_PX,
    CELL_PX,
    MULTIPLE_PX,
    NEARBY_CELLS,
    NETWORK,
    OUTLINE_PX,
    SCORE_TEMPERATURE,
    Processing,
    assemble,
    specialise,
)
from flawline_engine.inspection.outputs import open_engine
from flawline_engine.inspection.self_test import unpack_mask
from flawline_engine.model import Model
from flawline_training.segmenters.networks import Lean, Network, Paper

_HEAT_TOLERANCE = 2e-3
_MIN_IOU = 0.98


def export(network: Network, processing: Processing) -> onnx.ModelProto:
    border = 2 * BORDER_PX if processing.lean else 0
    sizes = {axis: MULTIPLE_PX * torch.export.Dim(f"blocks{axis}", min=4) + border for axis in (2, 3)}
    example = torch.zeros(1, 1, 8 * MULTIPLE_PX + border, 10 * MULTIPLE_PX + border)
    return assemble(trace(network.folded(), example, sizes), processing)


def trace(network: nn.Module, example: Tensor, sizes: Mapping[int, object]) -> onnx.GraphProto:
    """`sizes` holds the axes of the input that may vary."""
    # The exporter reports on its own internals, and on torchvision's absence.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        program = torch.onnx.export(
            network.to(memory_format=torch.contiguous_format),  # type: ignore[call-overload]
            (example,),
            dynamic_shapes=(sizes,),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    graph: onnx.GraphProto = program.model_proto.graph
    # These hold stack traces, with the paths of the machine that trained the model.
    for item in (*graph.node, *graph.initializer):
        item.ClearField("metadata_props")
    return graph


def restore(model: Model) -> Network:
    """The network in a model file, to be trained further."""
    network = Lean().folded() if model.metadata.architecture == "lean" else Paper()
    stored = {tensor.name.removeprefix(NETWORK): tensor for tensor in model.proto.graph.initializer}
    try:
        network.load_state_dict(
            {name: torch.tensor(numpy_helper.to_array(stored[name])) for name in network.state_dict()}
        )
    except (KeyError, RuntimeError) as error:
        raise ModelError(f"{model.name} holds a network that this release cannot train further") from error
    return network


def check_parity(
    graph: onnx.ModelProto,
    network: Network,
    processing: Processing,
    geometry: Geometry,
    scan: Pixels,
    threshold: float,
) -> None:
    """Refuse a graph that differs from the torch model anywhere on a full scan."""
    engine = open_engine(Backend.OPENVINO_F32, specialise(graph), geometry)
    with contextlib.closing(engine):
        outputs = engine.run(scan, threshold)
    heat, mask = run_in_torch(network, processing, scan, threshold)
    error = float(np.abs(outputs.heat - heat).max())
    overlap = iou(unpack_mask(outputs, scan.shape[1]), mask)
    if not error <= _HEAT_TOLERANCE or overlap < _MIN_IOU:
        raise ModelError(
            f"the exported graph disagrees with the trained network, so no file was written: "
            f"scores differ by {error:.2g}, and the masks have IoU {overlap:.3f}"
        )


@torch.no_grad()
def run_in_torch(network: Network, processing: Processing, scan: Pixels, threshold: float) -> tuple[Floats, Bools]:
    """The heat map and the mask, computed without the ONNX graph or any of its code."""
    lines, width = scan.shape
    top, border = processing.top_lines, BORDER_PX if processing.lean else 0
    mode: Literal["edge", "reflect"] = "edge" if processing.lean else "reflect"
    image = network.normalise(torch.tensor(scan).float()).numpy()
    above, below = top + border, top + border + -lines % MULTIPLE_PX
    image = np.pad(image, ((above, below), (0, 0)), "wrap" if processing.full_turn else mode)
    image = np.pad(image, ((0, 0), (border, border + -width % MULTIPLE_PX)), mode)
    logits = network.eval()(torch.from_numpy(image)[None, None])

    step = processing.step_px
    rows, columns = math.ceil(lines / step), math.ceil(width / step)
    scores = (logits[0] / SCORE_TEMPERATURE if processing.lean else logits).sigmoid()
    kept = _kept(processing, lines, width, scores.shape[2:])
    padded = (_blur(scores * kept, processing) * kept)[0]
    inside = np.s_[:, top // step : top // step + rows, :columns]
    blurred = padded[inside]
    if not processing.lean:
        return functional.max_pool2d(blurred, CELL_PX, ceil_mode=True)[0].numpy(), (blurred[0] > threshold).numpy()
    near = (
        functional.max_pool2d(padded, 2 * NEARBY_CELLS + 1, stride=1, padding=NEARBY_CELLS)[inside][0] > threshold
    ).numpy()
    outline = (functional.pixel_shuffle(logits[1], OUTLINE_PX)[0, 0, top : top + lines, :width] > 0).numpy()
    return blurred[0].numpy(), outline & near.repeat(step, axis=0).repeat(step, axis=1)[:lines, :width]


def _blur(image: Tensor, processing: Processing) -> Tensor:
    kernel = torch.from_numpy(processing.blur_kernel)
    padded = functional.pad(image, (len(kernel) // 2,) * 4, mode="replicate")
    return functional.conv2d(functional.conv2d(padded, kernel.view(1, 1, -1, 1)), kernel.view(1, 1, 1, -1))


def _kept(processing: Processing, lines: int, width: int, shape: tuple[int, ...]) -> Tensor:
    """False for the steps of the padded map that lie wholly in an ignored band."""
    kept, step = np.ones(shape, bool), processing.step_px
    for band in processing.ignored:
        axis = "yx".index(band.axis)
        inside = np.zeros((lines, width)[axis], bool)
        inside[band.start : band.stop] = True
        before = 0 if axis else processing.top_lines
        inside = np.pad(inside, (before, shape[axis] * step - before - len(inside)), "edge")
        kept &= ~np.expand_dims(inside.reshape(-1, step).all(axis=1), 1 - axis)
    return torch.from_numpy(kept)
