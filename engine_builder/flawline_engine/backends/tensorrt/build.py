"""Compiling an ONNX graph to a TensorRT plan."""

from dataclasses import dataclass
from typing import Any, Self

from flawline.errors import EngineError
from flawline.metadata import Geometry
from flawline_engine.backends.tensorrt.library import checked, logger
from flawline_engine.graph import PIXELS

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class BuildOptions:
    """Everything but the graph that shapes a plan. The shapes are (lines, width, 1)."""

    smallest: Shape
    typical: Shape
    largest: Shape
    optimisation_level: int = 3

    @classmethod
    def covering(cls, geometry: Geometry) -> Self:
        lines, width = geometry.lines, geometry.width
        return cls((lines.min, width.min, 1), (lines.typical, width.typical, 1), (lines.max, width.max, 1))


def build_plan(trt: Any, graph: bytes, options: BuildOptions) -> bytes:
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
    profile.set_shape(PIXELS, options.smallest, options.typical, options.largest)
    config = checked(builder.create_builder_config(), "create a build configuration")
    config.builder_optimization_level = options.optimisation_level
    checked(config.add_optimization_profile(profile) >= 0, f"accept the sizes of {options}")
    return bytes(checked(builder.build_serialized_network(network, config), "build the engine"))
