"""An exact rewrite of the paper's decoder that halves its work.

Doubling an image bilinearly and convolving it with 7 × 7 equals convolving the original with 5 × 5 and four times
the filters, and then interleaving those. Within 4 px of a border the two differ, so the original ops compute that rim.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from flawline.scan import Floats
from flawline_engine.graph.builder import GraphBuilder, floats, ints

_RIM_PX = 4
_END = int(np.iinfo(np.int32).max)
Layer = tuple[Floats, Floats]


def fold_resizes(network: onnx.GraphProto) -> onnx.GraphProto:
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in network.initializer}
    *layers, head = [(stored[n.input[1]], stored[n.input[2]]) for n in network.node if n.op_type == "Conv"]
    slope = next(helper.get_node_attr_value(n, "alpha") for n in network.node if n.op_type == "LeakyRelu")
    encoder = len(layers) - sum(node.op_type == "Resize" for node in network.node)
    g, image = GraphBuilder(), "image"
    for layer in layers[:encoder]:
        image = g.op("LeakyRelu", g.op("Conv", _reflect(g, image, 3, 3, 3, 3), *layer, strides=[2, 2]), alpha=slope)
    for layer in layers[encoder:]:
        image = _double(g, image, layer, slope, head if layer is layers[-1] else None)
    return g.graph(*([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("image", image)))


def _double(g: GraphBuilder, image: str, layer: Layer, slope: float, head: Layer | None) -> str:
    """One decoder layer. The 1 × 1 `head` goes before the interleaving, which then moves one channel, not eight."""

    def finish(sums: str, phases: int) -> str:
        features = g.op("LeakyRelu", sums, alpha=slope)
        if head is None:
            return features
        return g.op(
            "Conv",
            features,
            floats(np.kron(np.eye(phases), head[0][:, :, 0, 0])[:, :, None, None]),
            np.tile(head[1], phases),
        )

    def rim(axis: int, *, first: bool) -> str:
        def edge(tensor: str, size: int) -> str:
            return g.op("Slice", tensor, ints(0 if first else -size), ints(size if first else _END), ints(axis))

        doubled = g.op("Resize", edge(image, _RIM_PX), "", floats([1, 1, 2, 2]), mode="linear")
        # The left and right rims run the full height, and the other two lie between them.
        outer = (3, 0) if first else (0, 3)
        padded = _reflect(g, edge(doubled, _RIM_PX + 3), *((*outer, -1, -1) if axis == 2 else (3, 3, *outer)))
        return finish(g.op("Conv", padded, *layer), 1)

    middle = g.op("DepthToSpace", finish(g.op("Conv", image, _phases(layer[0]), np.tile(layer[1], 4)), 4), blocksize=2)
    middle = g.op("Concat", rim(2, first=True), middle, rim(2, first=False), axis=2)
    return g.op("Concat", rim(3, first=True), middle, rim(3, first=False), axis=3)


def _reflect(g: GraphBuilder, image: str, top: int, bottom: int, left: int, right: int) -> str:
    """Below zero, `left` and `right` cut."""
    if left < 0:
        image, left, right = g.op("Slice", image, ints(-left), ints(right), ints(3)), 0, 0
    return g.op("Pad", image, ints(0, 0, top, left, 0, 0, bottom, right), mode="reflect")


def _phases(kernel: Floats) -> Floats:
    """(outputs, inputs, 7, 7) to (4 × outputs, inputs, 5, 5), in the order that DepthToSpace reads."""
    # How much of each of five pixels is in the seven doubled ones round an even and round an odd output.
    position = (np.add.outer(np.arange(2), np.arange(-3, 4)) - 0.5) / 2
    shares = np.maximum(1 - np.abs(np.subtract.outer(position, np.arange(-2, 3))), 0)
    return floats(
        np.einsum("oiyx,ayv,bxu->aboivu", kernel, shares, shares, optimize=True).reshape(-1, kernel.shape[1], 5, 5)
    )
