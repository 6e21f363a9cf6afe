"""Between torch networks and ONNX graphs."""

import contextlib
import io
import logging
import warnings
from collections.abc import Mapping

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from flawline.errors import ModelError
from flawline_engine.graph.builder import OPSET


def trace(network: nn.Module, example: Tensor, sizes: Mapping[int, object]) -> onnx.GraphProto:
    """`sizes` holds the axes of the input that may vary."""
    # The exporter reports on its own internals, and on torchvision's absence.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        program = torch.onnx.export(
            network.eval().to(memory_format=torch.contiguous_format),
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


def trace_on_grid(network: nn.Module, stride_px: int, border_px: int = 0, channels: int = 1) -> onnx.GraphProto:
    """For one image whose sides are any multiples of `stride_px`, with a border."""
    border = 2 * border_px
    sizes = {axis: stride_px * torch.export.Dim(f"blocks{axis}", min=4) + border for axis in (2, 3)}
    return trace(network, torch.zeros(1, channels, 8 * stride_px + border, 10 * stride_px + border), sizes)


def load_weights[N: nn.Module](network: N, model: onnx.ModelProto, prefix: str) -> N:
    """Give `network` the weights that are stored under `prefix`."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    try:
        weights = {name: torch.tensor(numpy_helper.to_array(stored[prefix + name])) for name in network.state_dict()}
        network.load_state_dict(weights)
    except (KeyError, RuntimeError) as error:
        raise ModelError("the starting model holds a network that this release cannot train further") from error
    return network
