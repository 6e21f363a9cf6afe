"""ONNX Runtime, in FP16 on CUDA or in FP32 on the CPU."""

import onnx
import onnxruntime as ort

from flawline.contract import Contract
from flawline.errors import EngineError
from flawline_engine.backends.runner import Shape, Tensors
from flawline_engine.graph.precision import to_fp16

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


class OnnxRuntimeRunner:
    def __init__(self, graph: onnx.ModelProto, contract: Contract, *, cuda: bool) -> None:
        if cuda and _CUDA not in ort.get_available_providers():
            raise EngineError("onnxruntime-gpu is not installed: install Flawline with its `gpu` extra")
        self.device, self.precision = ("CUDA", "fp16") if cuda else ("CPU", "f32")
        self._outputs = [output.name for output in graph.graph.output]
        provider = _CUDA if cuda else _CPU
        options = ort.SessionOptions()
        # Spinning threads would take the cores that receive the next scan.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # ONNX Runtime's exceptions share no base class but Exception.
        try:
            if cuda:
                ort.preload_dlls()
            data = (to_fp16(graph, contract) if cuda else graph).SerializeToString()
            self._session = ort.InferenceSession(data, options, providers=[provider], enable_fallback=False)
        except Exception as error:
            raise EngineError(f"ONNX Runtime cannot load the graph: {error}") from error
        # Where CUDA does not start, the session moves to the CPU with no more than a log line.
        if self._session.get_providers()[0] != provider:
            raise EngineError("ONNX Runtime could not start CUDA: it needs an NVIDIA GPU and a CUDA 13 driver")

    def run(self, inputs: Tensors) -> Tensors:
        try:
            binding = self._session.io_binding()
            for name, array in inputs.items():
                binding.bind_cpu_input(name, array)
            for name in self._outputs:
                binding.bind_output(name, self.device.lower())
            self._session.run_with_iobinding(binding)
            return dict(zip(self._outputs, binding.copy_outputs_to_cpu(), strict=True))
        except Exception as error:
            raise EngineError(f"ONNX Runtime failed: {error}") from error

    def prepare(self, shape: Shape) -> None:
        """The session adapts in its first run at a shape."""

    def close(self) -> None:
        self._session = None
