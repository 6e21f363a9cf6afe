"""The runtimes that can run a model. Each is imported only when it is used."""

import logging
from collections.abc import Callable
from enum import StrEnum
from importlib import metadata
from typing import TYPE_CHECKING, TypeVar

from flawline.errors import EngineError

if TYPE_CHECKING:
    import onnx

    from flawline_engine.backends.base import Runner, Sizes
    from flawline_engine.inspection.classifier import Classifier
    from flawline_engine.inspection.inspector import Inspector

Opened = TypeVar("Opened", bound="Inspector | Classifier")
_log = logging.getLogger(__name__)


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


def open_fastest(name: str, backend: Backend, open_on: Callable[[Backend], Opened]) -> Opened:
    """On `backend`, or for `auto` on the first that works."""
    reasons = []
    for candidate in FASTEST_FIRST if backend is Backend.AUTO else [backend]:
        try:
            opened = open_on(candidate)
        except EngineError as error:
            reasons.append(f"{candidate}: {error}")
            continue
        for reason in reasons:
            _log.info("Not using %s", reason)
        info, why = opened.info, "the fastest that works here" if backend is Backend.AUTO else "as asked"
        _log.info("%s runs on %s (%s, %s), %s", name, info.backend, info.device, info.precision, why)
        return opened
    raise EngineError(f"cannot run {name} on " + "; nor on ".join(reasons))


def open_runner(backend: Backend, graph: "onnx.ModelProto", sizes: "Sizes") -> "Runner":
    """Compile `graph` for exactly this backend."""
    try:
        match backend:
            case Backend.TENSORRT:
                from flawline_engine.backends.tensorrt.runner import TensorRtRunner

                return TensorRtRunner(graph, sizes)
            case Backend.OPENVINO | Backend.OPENVINO_F32:
                from flawline_engine.backends.openvino import OpenVinoRunner

                return OpenVinoRunner(graph, force_f32=backend is Backend.OPENVINO_F32)
            case Backend.ONNXRUNTIME | Backend.ONNXRUNTIME_CUDA | Backend.ONNXRUNTIME_CPU:
                from flawline_engine.backends.onnxruntime import OnnxRuntimeRunner

                return OnnxRuntimeRunner(graph, cuda=uses_gpu(backend))
            case Backend.AUTO:
                raise ValueError("`auto` is a choice among backends: see open_fastest")
    except ImportError as error:
        extra = "gpu" if uses_gpu(backend) else "onnxruntime"
        raise EngineError(f"{error}: install Flawline with its `{extra}` extra") from error
