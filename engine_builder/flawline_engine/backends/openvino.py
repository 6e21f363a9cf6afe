"""OpenVINO on the CPU, in bf16 where the processor has it."""

import threading

import onnx
import openvino as ov

from flawline.contract import Contract
from flawline.errors import EngineError
from flawline_engine.backends.runner import Pool, Shape, Tensors
from flawline_engine.graph.precision import to_bf16
from flawline_engine.graph.tensors import PIXELS

_CORE = ov.Core()
"""One for the life of the process. A core gives the thread that first uses it a stack for signal handlers, and frees
that stack when it dies. If it dies in another thread, or before a younger core, the freed stack stays in use, and the
next signal that Python handles is a segmentation fault."""


class OpenVinoRunner:
    """A prepared shape gets code of its own, which is a quarter faster than the code that all others share."""

    def __init__(self, graph: onnx.ModelProto, contract: Contract, *, force_f32: bool) -> None:
        self._outputs = [output.name for output in graph.graph.output]
        self._requests: dict[Shape | None, Pool[ov.InferRequest]] = {}
        self._compiling = threading.Lock()
        try:
            self.device: str = _CORE.get_property("CPU", "FULL_DEVICE_NAME").strip()
            bf16 = not force_f32 and "BF16" in _CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        except RuntimeError as error:
            raise EngineError(f"OpenVINO cannot use this processor: {error}") from error
        # Named, because the default on Arm is f16, in which whole-scan sums overflow.
        self.precision = "bf16" if bf16 else "f32"
        # Left to itself, OpenVINO narrows every op. That is fastest, but not every graph allows it.
        typed = bf16 and not contract.bf16_throughout
        self._data = (to_bf16(graph, contract) if typed else graph).SerializeToString()
        self._hint = "dynamic" if typed else self.precision

    def run(self, inputs: Tensors) -> Tensors:
        try:
            with (self._requests.get(inputs[PIXELS].shape) or self._pool(None)).borrow() as request:
                arrays = request.infer(inputs, share_inputs=True, share_outputs=True)
                return {name: arrays[name].copy() for name in self._outputs}
        except RuntimeError as error:
            raise EngineError(f"OpenVINO failed: {error}") from error

    def prepare(self, shape: Shape) -> None:
        self._pool(shape)

    def close(self) -> None:
        self._requests.clear()

    def _pool(self, shape: Shape | None) -> Pool[ov.InferRequest]:
        with self._compiling:
            if shape not in self._requests:
                options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": self._hint}
                try:
                    model = _CORE.read_model(self._data)
                    if shape:
                        model.reshape({PIXELS: list(shape)})
                    self._requests[shape] = Pool(_CORE.compile_model(model, "CPU", options).create_infer_request)
                except RuntimeError as error:
                    raise EngineError(f"OpenVINO cannot compile the graph: {error}") from error
            return self._requests[shape]
