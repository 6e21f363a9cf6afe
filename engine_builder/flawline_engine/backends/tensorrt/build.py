"""Compiling an ONNX graph to a TensorRT plan."""

from typing import Any

from flawline.errors import EngineError
from flawline_engine.backends.runner import Sizes
from flawline_engine.backends.tensorrt.library import checked, logger
from flawline_engine.graph.tensors import PIXELS

OPTIMISATION_LEVEL = 3


def build_plan(trt: Any, graph: bytes, sizes: Sizes) -> bytes:
    """`graph` carries its own precision."""
    try:
        builder = trt.Builder(logger(trt))
    # The bindings turn a null pointer from a constructor into a TypeError.
    except TypeError as error:
        raise EngineError("TensorRT could not create a builder") from error
    # The flag's bit differs between versions.
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = checked(builder.create_network(flags), "create a network")
    parser = trt.OnnxParser(network, logger(trt))
    if not parser.parse(graph):
        reasons = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise EngineError(f"TensorRT could not parse the graph: {reasons}")
    profile = checked(builder.create_optimization_profile(), "create a profile")
    profile.set_shape(PIXELS, sizes.smallest, sizes.typical, sizes.largest)
    config = checked(builder.create_builder_config(), "create a build configuration")
    config.builder_optimization_level = OPTIMISATION_LEVEL
    checked(config.add_optimization_profile(profile) >= 0, f"accept {sizes}")
    return bytes(checked(builder.build_serialized_network(network, config), "build the engine"))
