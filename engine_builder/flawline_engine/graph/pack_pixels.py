"""An exact rewrite of convolutions that read the one-channel scan, for the CPU.

Its dot-product instructions work across channels, so one channel leaves them half empty. Neighbouring pixels of a
line are therefore read as the channels of one wider pixel, which in memory they already are.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from flawline_engine.graph.builder import GraphBuilder, ints


def widen_stems(network: onnx.GraphProto) -> onnx.GraphProto:
    """The padded scan's width must be a multiple of each stem's stride."""
    stored = {tensor.name: tensor for tensor in network.initializer}
    nodes, constants = list[onnx.NodeProto](), list[onnx.TensorProto]()
    for node in network.node:
        if node.op_type != "Conv" or stored[node.input[1]].dims[1] != 1:
            nodes.append(node)
            continue
        kernel = numpy_helper.to_array(stored[node.input[1]])[:, 0]
        down, across = helper.get_node_attr_value(node, "strides")
        kernel = np.pad(kernel, ((0, 0), (0, 0), (0, -kernel.shape[2] % across)))
        kernel = kernel.reshape(*kernel.shape[:2], -1, across).transpose(0, 3, 1, 2)
        g = GraphBuilder(f"{node.output[0]}/")
        wide = g.op("Reshape", g.op("Squeeze", node.input[0], ints(1)), ints(0, 0, -1, across))
        wide = g.op("Transpose", wide, perm=[0, 3, 1, 2])
        g.op("Conv", wide, kernel, *node.input[2:], strides=[down, 1], output=node.output[0])
        nodes += (piece := g.graph([], [])).node
        constants += piece.initializer
    return helper.make_graph(nodes, network.name, network.input, network.output, [*network.initializer, *constants])
