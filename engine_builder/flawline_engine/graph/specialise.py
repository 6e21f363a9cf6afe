"""From a model file's graph to the one that an engine compiles. Steps are left out or rewritten, and none is added."""

from collections.abc import Callable, Iterable, Mapping

import onnx
from onnx import TensorProto, helper

from flawline.contract import ClassifierContract, Contract
from flawline_engine.graph.builder import GraphBuilder, ints, make_model, pruned, with_replacements
from flawline_engine.graph.tensors import MASK, PATCH, PIXELS, THRESHOLD, TURN

Rewrite = Callable[[onnx.GraphProto, str], Mapping[str, GraphBuilder]]
"""Gives replacements for the nodes of the network with that prefix. Model files know it by its function's name."""


def specialise(model: onnx.ModelProto, contract: Contract, *, tile: bool = False, mask: bool = True) -> onnx.ModelProto:
    """A segmenter as straight-line code, with no default threshold.

    A `tile` comes with the rows round it, so its ends are not joined. Without `mask`, the work for that is left out.
    """
    graph = onnx.GraphProto()
    graph.CopyFrom(model.graph)
    graph.input[0].type.tensor_type.shape.dim[2].dim_value = contract.channels
    nodes: list[onnx.NodeProto] = []
    constants = [tensor for tensor in graph.initializer if tensor.name != THRESHOLD]
    for node in graph.node:
        if tile:
            node.input[:] = [name.removeprefix(TURN) for name in node.input]
        if node.op_type == "If":
            grey_branch = helper.get_node_attr_value(node, "then_branch")
            grey_branch.node[-1].output[0] = node.output[0]
            nodes += grey_branch.node
            constants += grey_branch.initializer
        else:
            nodes.append(node)
    outputs = [output for output in graph.output if mask or output.name != MASK]
    return make_model(pruned(helper.make_graph(nodes, graph.name, graph.input, outputs, constants)))


def specialise_classifier(model: onnx.ModelProto, contract: ClassifierContract) -> onnx.ModelProto:
    """A classifier whose patches come grey and scaled, so that patches of any sizes can share a batch."""
    g, side = GraphBuilder("cast/"), contract.patch_px
    g.op("Reshape", g.op("Cast", PIXELS, to=TensorProto.FLOAT), ints(0, 1, side, side), output=PATCH)
    graph = with_replacements(model.graph, {PATCH: g})
    graph.input[0].CopyFrom(helper.make_tensor_value_info(PIXELS, TensorProto.UINT8, ["batch", side, side, 1]))
    return make_model(graph)


def rewritten(model: onnx.ModelProto, contract: Contract, rewrites: Iterable[Rewrite]) -> onnx.ModelProto:
    """Apply each of `rewrites` to the networks that allow it."""
    graph = model.graph
    for rewrite in rewrites:
        for network in contract.networks:
            if rewrite.__name__ in network.cpu_rewrites:
                graph = with_replacements(graph, rewrite(graph, network.prefix))
    return make_model(graph)
