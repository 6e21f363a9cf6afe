"""The runtimes that can run a model. Each is imported only when it is used."""

from enum import StrEnum
from importlib import metadata
from typing import TYPE_CHECKING

from flawline.errors import EngineError

if TYPE_CHECKING:
    import onnx

    from flawline.metadata import Geometry
    from flawline_engine.backends.base import Engine


class Backend(StrEnum):
    AUTO = "auto"
    TENSORRT = "tensorrt"
    ONNXRUNTIME = "onnxruntime"
    """On CUDA if the installed wheel is onnxruntime-gpu, otherwise on the CPU."""
    ONNXRUNTIME_CUDA = "onnxruntime-cuda"
    ONNXRUNTIME_CPU = "onnxruntime-cpu"
    OPENVINO = "openvino"
    OPENVINO_F32 = "openvino-f32"
    """Without bf16, even where the processor has it."""


FASTEST_FIRST = (
    Backend.TENSORRT,
    Backend.ONNXRUNTIME_CUDA,
    Backend.OPENVINO,
    Backend.OPENVINO_F32,
    Backend.ONNXRUNTIME_CPU,
)


def uses_gpu(backend: Backend) -> bool:
    if backend is Backend.ONNXRUNTIME:
        return any(metadata.distributions(name="onnxruntime-gpu"))
    return backend in (Backend.TENSORRT, Backend.ONNXRUNTIME_CUDA)


def open_engine(backend: Backend, graph: "onnx.ModelProto", geometry: "Geometry") -> "Engine":
    """Compile `graph`, as `specialise` returns it, for exactly this backend."""
    try:
        match backend:
            case Backend.TENSORRT:
                from flawline_engine.backends.tensorrt.engine import TensorRtEngine

                return TensorRtEngine(graph, geometry)
            case Backend.OPENVINO | Backend.OPENVINO_F32:
                from flawline_engine.backends.openvino import OpenVinoEngine

                return OpenVinoEngine(graph, force_f32=backend is Backend.OPENVINO_F32)
            case Backend.ONNXRUNTIME | Backend.ONNXRUNTIME_CUDA | Backend.ONNXRUNTIME_CPU:
                from flawline_engine.backends.onnxruntime import OnnxRuntimeEngine

                return OnnxRuntimeEngine(graph, cuda=uses_gpu(backend))
            case Backend.AUTO:
                raise ValueError("`auto` is a choice among backends: see Inspector.open")
    except ImportError as error:
        extra = "gpu" if uses_gpu(backend) else "onnxruntime"
        raise EngineError(f"{error}: install Flawline with its `{extra}` extra") from error
