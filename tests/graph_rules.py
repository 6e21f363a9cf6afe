"""What TensorRT asks of a graph, beyond what its builder tells without a GPU."""

import onnx
from onnx import TensorProto, helper

FORBIDDEN = {"If", "Loop", "NonZero", "Unique", "Compress", "SpaceToDepth", "BitShift", "BitwiseAnd", "BitwiseOr"}


def broken_rules(model, contract):
    narrow = tuple(network.prefix for network in contract.networks if network.precision == "float16")
    graph = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.input, *graph.output)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    if (model.opset_import[0].version, model.ir_version) != (19, 9):
        yield "opset"
    for node in graph.node:
        first, result = types.get(node.input[0]), types[node.output[0]]
        if node.op_type in FORBIDDEN:
            yield f"{node.op_type} is used"
        if TensorProto.UINT8 in (first, result) and node.op_type != "Shape":
            if node.op_type != "Cast" or not {first, result} & {TensorProto.FLOAT, TensorProto.FLOAT16}:
                yield f"uint8 meets {node.op_type}"
            if result == TensorProto.UINT8 and node.output[0] not in [output.name for output in graph.output]:
                yield "uint8 is made inside the graph"
        if node.op_type.startswith("Reduce") and first != TensorProto.FLOAT:
            yield f"{node.op_type} is not in FP32"
        if node.op_type == "Conv" and node.output[0].startswith(narrow) and first != TensorProto.FLOAT16:
            yield "the network is not in FP16"
        if node.op_type == "Resize":
            options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            if options.get("antialias") or options.get("coordinate_transformation_mode") == b"half_pixel_symmetric":
                yield "Resize has an option that TensorRT lacks"
