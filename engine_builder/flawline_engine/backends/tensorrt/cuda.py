"""The CUDA runtime, with every status checked."""

from typing import Any

from cuda.bindings import runtime

from flawline.errors import EngineError

__all__ = ["DEVICE", "call", "describe_gpu", "runtime"]

DEVICE = 0
"""Choose the GPU with CUDA_VISIBLE_DEVICES."""


def call(name: str, *arguments: object) -> Any:
    """cuda-bindings returns a status and then the value, if there is one."""
    status, *values = getattr(runtime, name)(*arguments)
    if status != runtime.cudaError_t.cudaSuccess:
        raise EngineError(f"{name} failed with {status.name}")
    return values[0] if values else None


def describe_gpu() -> str:
    """Call this first: with no driver, making a TensorRT runtime ends in a segmentation fault."""
    try:
        if not call("cudaGetDeviceCount"):
            raise EngineError("CUDA lists no device")
    # cuda-bindings raises RuntimeError where it cannot load the driver's library.
    except (EngineError, RuntimeError) as error:
        raise EngineError(f"no NVIDIA GPU with a CUDA 13 driver was found ({error})") from error
    properties = call("cudaGetDeviceProperties", DEVICE)
    return f"{properties.name.decode()} (SM {properties.major}.{properties.minor})"
