import onnx


def fold_resizes(network: onnx.GraphProto) -> onnx.GraphProto:
    return network
