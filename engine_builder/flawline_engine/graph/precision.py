"""Writing 16-bit floats into a graph. TensorRT 11 has no flag for FP16: networks are strongly typed."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from flawline.contract import Contract
from flawline.errors import EngineError
from flawline_engine.graph.builder import make_model


def to_fp16(model: onnx.ModelProto, contract: Contract) -> onnx.ModelProto:
    """Run the networks that allow it in FP16. The statistics and sums round them stay in FP32, where they fit."""
    return _narrowed(model, contract, TensorProto.FLOAT16)


def to_bf16(model: onnx.ModelProto, contract: Contract) -> onnx.ModelProto:
    return _narrowed(model, contract, TensorProto.BFLOAT16)


def _narrowed(model: onnx.ModelProto, contract: Contract, half: int) -> onnx.ModelProto:
    narrow = tuple(network.prefix for network in contract.networks if network.precision == "float16")
    graph = onnx.GraphProto()
    graph.CopyFrom(model.graph)
    scales = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
    for tensor in graph.initializer:
        if tensor.name.startswith(narrow) and tensor.data_type == TensorProto.FLOAT and tensor.name not in scales:
            weights = numpy_helper.to_array(tensor)
            if half == TensorProto.FLOAT16 and np.abs(weights).max() > np.finfo(np.float16).max:
                raise EngineError(f"the weights {tensor.name!r} are too large for FP16")
            tensor.CopyFrom(numpy_helper.from_array(weights.astype(helper.tensor_dtype_to_np_dtype(half)), tensor.name))

    nodes: list[onnx.NodeProto] = []
    widened: set[str] = set()
    for node in graph.node:
        if not node.output[0].startswith(narrow):
            for index, name in enumerate(node.input):
                if name.startswith(narrow):
                    node.input[index] = f"fp32/{name}"
                    if name not in widened:
                        widened.add(name)
                        nodes.append(_cast(name, node.input[index], TensorProto.FLOAT))
            nodes.append(node)
        elif node.op_type == "Identity" and not node.input[0].startswith(narrow):
            nodes.append(_cast(node.input[0], node.output[0], half))
        else:
            nodes.append(node)
    return make_model(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))


def _cast(source: str, target: str, to: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target], name=target, to=to)
