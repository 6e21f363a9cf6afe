"""An exact rewrite of convolutions that read a one-channel image, for the CPU.

Its dot-product instructions work across channels, so one channel leaves them half empty. Neighbouring pixels of a
row are therefore read as the channels of one wider pixel, which in memory they already are.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from flawline_engine.graph.builder import GraphBuilder, ints


def pack_pixels(graph: onnx.GraphProto, prefix: str) -> dict[str, GraphBuilder]:
    """Each such convolution must have no padding of its own, and an image whose width is a multiple of its stride."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    replacements = {}
    for node in graph.node:
        if node.op_type != "Conv" or not node.output[0].startswith(prefix) or stored[node.input[1]].dims[1] != 1:
            continue
        image, weights, *bias = node.input
        down, across = helper.get_node_attr_value(node, "strides")
        kernel = numpy_helper.to_array(stored[weights])[:, 0]
        kernel = np.pad(kernel, ((0, 0), (0, 0), (0, -kernel.shape[2] % across)))
        kernel = kernel.reshape(*kernel.shape[:2], -1, across).transpose(0, 3, 1, 2)
        g = replacements[node.output[0]] = GraphBuilder(f"{node.output[0]}/")
        packed = g.op("Reshape", g.op("Squeeze", image, ints(1)), ints(0, 0, -1, across))
        packed = g.op("Transpose", packed, perm=[0, 3, 1, 2])
        g.op("Conv", packed, kernel, *bias, strides=[down, 1], output=node.output[0])
    return replacements
