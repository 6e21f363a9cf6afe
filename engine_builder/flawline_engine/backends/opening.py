"""Compiling a graph for one backend, or for the fastest that works."""

import logging
from collections.abc import Callable
from typing import Protocol

import onnx

from flawline.contract import Contract
from flawline.errors import EngineError
from flawline_engine.backends import Backend
from flawline_engine.backends.runner import Runner, Sizes
from flawline_engine.graph.fold_resizes import fold_resizes
from flawline_engine.graph.pack_pixels import pack_pixels
from flawline_engine.graph.specialise import rewritten

FASTEST_FIRST = (
    Backend.TENSORRT,
    Backend.ONNXRUNTIME_CUDA,
    Backend.OPENVINO,
    Backend.OPENVINO_F32,
    Backend.ONNXRUNTIME_CPU,
)
_log = logging.getLogger(__name__)


class Opened(Protocol):
    device: str
    precision: str


def open_fastest[T: Opened](name: str, backend: Backend, open_on: Callable[[Backend], T]) -> T:
    """On `backend`, or for `auto` on the first that works."""
    reasons, why = [], "the fastest that works here" if backend is Backend.AUTO else "as asked"
    for candidate in FASTEST_FIRST if backend is Backend.AUTO else [backend]:
        try:
            opened = open_on(candidate)
        except EngineError as error:
            reasons.append(f"{candidate}: {error}")
            continue
        for reason in reasons:
            _log.info("Not using %s", reason)
        _log.info("%s runs on %s (%s, %s), %s", name, candidate.runtime, opened.device, opened.precision, why)
        return opened
    raise EngineError(f"cannot run {name} on " + "; nor on ".join(reasons))


def open_runner(backend: Backend, graph: onnx.ModelProto, contract: Contract, sizes: Sizes) -> Runner:
    """Compile `graph` for exactly this backend."""
    if not backend.uses_gpu:
        rewrites = (fold_resizes, pack_pixels) if backend.runtime == Backend.OPENVINO else (fold_resizes,)
        graph = rewritten(graph, contract, rewrites)
    try:
        match backend:
            case Backend.TENSORRT:
                from flawline_engine.backends.tensorrt.engine import TensorRtRunner

                return TensorRtRunner(graph, contract, sizes)
            case Backend.OPENVINO | Backend.OPENVINO_F32:
                from flawline_engine.backends.openvino import OpenVinoRunner

                return OpenVinoRunner(graph, contract, force_f32=backend is Backend.OPENVINO_F32)
            case Backend.ONNXRUNTIME | Backend.ONNXRUNTIME_CUDA | Backend.ONNXRUNTIME_CPU:
                from flawline_engine.backends.onnxruntime import OnnxRuntimeRunner

                return OnnxRuntimeRunner(graph, contract, cuda=backend.uses_gpu)
            case Backend.AUTO:
                raise ValueError("`auto` is a choice among backends: see open_fastest")
    except ImportError as error:
        extra = "gpu" if backend.uses_gpu else "onnxruntime"
        raise EngineError(f"{error}: install Flawline with its `{extra}` extra") from error
