"""From a trained classifier to its ONNX graph, checked against torch."""

import contextlib
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from scipy import special

from flawline.errors import ModelError
from flawline.patches import PATCH_PX
from flawline.scan import Floats, Pixels
from flawline_engine.backends import Backend
from flawline_engine.backends.opening import open_runner
from flawline_engine.graph.builder import floats
from flawline_engine.graph.tensors import CONFIDENCES, PIXELS
from flawline_engine.inspection.classifier import batch_sizes
from flawline_training.classifiers.graph import BLANK_VARIANCE, CONTRACT, assemble_classifier
from flawline_training.classifiers.networks import Network
from flawline_training.tracing import trace

_TOLERANCE = 2e-3


def export(network: Network, patches: Sequence[Pixels]) -> tuple[onnx.ModelProto, Floats]:
    """The graph, and the network's confidences for `patches`. It refuses a graph that gives others."""
    weights, bias = (parameter.detach().numpy() for parameter in network.head.parameters())
    body = trace(network.folded_body(), torch.zeros(2, 1, PATCH_PX, PATCH_PX), {0: torch.export.Dim("batch")})
    graph, batch = assemble_classifier(body, weights, bias), np.stack(patches)
    sizes = batch_sizes(len(bias), PATCH_PX)
    with contextlib.closing(open_runner(Backend.OPENVINO_F32, graph, CONTRACT, sizes)) as runner:
        found = runner.run({PIXELS: batch[..., None]})[CONFIDENCES]
    logits = network(torch.from_numpy(batch)).detach().numpy()
    expected = floats(special.softmax(logits * np.minimum(batch.var(axis=(1, 2)) / BLANK_VARIANCE, 1)[:, None], axis=1))
    if not (error := float(np.abs(found - expected).max())) <= _TOLERANCE:
        raise ModelError(
            f"the exported graph disagrees with the trained network, so no file was written: "
            f"confidences differ by {error:.2g}"
        )
    return graph, expected
