"""An exact rewrite that halves the work of a decoder with large kernels.

Doubling an image bilinearly and convolving it with 7 × 7 equals convolving the original with 5 × 5 and four times
the filters, and then interleaving those. Within 4 px of a border the two differ, so the original ops compute that rim.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from flawline.scan import Floats
from flawline_engine.graph.builder import END, GraphBuilder, floats, ints

_RIM_PX = 4
Layer = tuple[Floats, Floats]


def fold_resizes(graph: onnx.GraphProto, prefix: str) -> dict[str, GraphBuilder]:
    """Each Resize must double bilinearly, and be followed by reflection, a 7 × 7 convolution and a LeakyRelu."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    reader = {name: node for node in graph.node for name in node.input}

    def layer(convolution: onnx.NodeProto) -> Layer:
        _, weights, bias = convolution.input
        return numpy_helper.to_array(stored[weights]), numpy_helper.to_array(stored[bias])

    replacements = {}
    for resize in graph.node:
        if resize.op_type != "Resize" or not resize.output[0].startswith(prefix):
            continue
        convolution = reader[reader[resize.output[0]].output[0]]
        activation = reader[convolution.output[0]]
        following = reader[activation.output[0]]
        has_head = following.op_type == "Conv" and stored[following.input[1]].dims[2:] == [1, 1]
        result = (following if has_head else activation).output[0]
        g = replacements[result] = GraphBuilder(f"{result}/")
        slope = helper.get_node_attr_value(activation, "alpha")
        _double(g, resize.input[0], layer(convolution), slope, layer(following) if has_head else None, result)
    return replacements


def _double(g: GraphBuilder, image: str, layer: Layer, slope: float, head: Layer | None, output: str) -> None:
    """One decoder layer. The 1 × 1 `head` goes before the interleaving, which then moves one channel, not eight."""

    def finish(sums: str, phases: int) -> str:
        features = g.op("LeakyRelu", sums, alpha=slope)
        if head is None:
            return features
        weights, bias = head
        for_each_phase = np.kron(np.eye(phases), weights[:, :, 0, 0])
        return g.op("Conv", features, floats(for_each_phase[:, :, None, None]), np.tile(bias, phases))

    def rim(axis: int, *, first: bool) -> str:
        def edge(tensor: str, size: int) -> str:
            return g.op("Slice", tensor, ints(0 if first else -size), ints(size if first else END), ints(axis))

        doubled = g.op("Resize", edge(image, _RIM_PX), "", floats([1, 1, 2, 2]), mode="linear")
        # The left and right rims run the full height, and the other two lie between them.
        outer = (3, 0) if first else (0, 3)
        padded = _reflect(g, edge(doubled, _RIM_PX + 3), *((*outer, -1, -1) if axis == 2 else (3, 3, *outer)))
        return finish(g.op("Conv", padded, *layer), 1)

    middle = g.op("DepthToSpace", finish(g.op("Conv", image, _phases(layer[0]), np.tile(layer[1], 4)), 4), blocksize=2)
    middle = g.op("Concat", rim(2, first=True), middle, rim(2, first=False), axis=2)
    g.op("Concat", rim(3, first=True), middle, rim(3, first=False), axis=3, output=output)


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
