"""Writing ONNX graphs as ordinary function calls, and replacing nodes in them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

# The newest pair that TensorRT, ONNX Runtime and OpenVINO all read.
OPSET = 19
IR_VERSION = 9
END = int(np.iinfo(np.int32).max)
"""For a Slice that goes to the end of its axis."""

Tensor = str | NDArray[Any]
"""The name of a value in the graph, or a constant."""


def ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def floats(values: ArrayLike) -> NDArray[np.float32]:
    return np.asarray(values, np.float32)


def make_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="flawline")


class GraphBuilder:
    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def op(self, op_type: str, *inputs: Tensor, output: str = "", **attributes: Any) -> str:
        """Append a node, and return the name of its output."""
        output = output or f"{self._prefix}{op_type.lower()}_{len(self._nodes)}"
        names = [tensor if isinstance(tensor, str) else self._constant(tensor) for tensor in inputs]
        self._nodes.append(helper.make_node(op_type, names, [output], name=output, **attributes))
        return output

    def join(self, *parts: Tensor) -> str:
        """Concatenate one-dimensional tensors, as for a shape."""
        return self.op("Concat", *parts, axis=0)

    def inline(self, graph: onnx.GraphProto, tensor: str, prefix: str) -> list[str]:
        """Apply a graph with one input to `tensor`. Its names are given `prefix`."""
        graph = onnx.compose.add_prefix_graph(graph, prefix)
        self.op("Identity", tensor, output=graph.input[0].name)
        self._nodes.extend(graph.node)
        self._constants.extend(graph.initializer)
        return [output.name for output in graph.output]

    def graph(self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]) -> onnx.GraphProto:
        return helper.make_graph(self._nodes, f"{self._prefix}flawline", inputs, outputs, self._constants)

    def branch(self, result: str) -> onnx.GraphProto:
        """As one branch of an If."""
        return self.graph([], [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)])

    def _constant(self, value: NDArray[Any]) -> str:
        name = f"{self._prefix}constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(value, name))
        return name


def with_replacements(graph: onnx.GraphProto, replacements: Mapping[str, GraphBuilder]) -> onnx.GraphProto:
    """A copy in which each tensor that is named comes from its builder's nodes, and what that leaves unused is gone."""
    nodes, constants = list[onnx.NodeProto](), list[onnx.TensorProto]()
    for node in graph.node:
        if builder := replacements.get(node.output[0]):
            piece = builder.graph([], [])
            nodes += piece.node
            constants += piece.initializer
        else:
            nodes.append(node)
    return pruned(helper.make_graph(nodes, graph.name, graph.input, graph.output, [*constants, *graph.initializer]))


def pruned(graph: onnx.GraphProto) -> onnx.GraphProto:
    """A copy without the nodes and constants on which no output depends."""
    needed, nodes = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    constants = [tensor for tensor in graph.initializer if tensor.name in needed]
    return helper.make_graph(nodes[::-1], graph.name, graph.input, graph.output, constants)
