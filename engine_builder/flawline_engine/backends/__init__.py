"""The runtimes that can run a graph. `runner` is their contract, and `opening` imports each only when it is used."""

from enum import StrEnum
from importlib import metadata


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

    @property
    def runtime(self) -> str:
        """As results name it."""
        return self.partition("-")[0]

    @property
    def uses_gpu(self) -> bool:
        if self is Backend.ONNXRUNTIME:
            return any(metadata.distributions(name="onnxruntime-gpu"))
        return self in (Backend.TENSORRT, Backend.ONNXRUNTIME_CUDA)
