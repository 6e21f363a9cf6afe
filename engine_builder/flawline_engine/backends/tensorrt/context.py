"""One request's own execution context, stream, buffers and CUDA graph."""

import ctypes
import logging
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from flawline.errors import EngineError
from flawline_engine.backends.runner import Shape, Sizes, Tensors
from flawline_engine.backends.tensorrt import cuda
from flawline_engine.backends.tensorrt.library import checked
from flawline_engine.graph.tensors import PIXELS

_log = logging.getLogger(__name__)
_NAN_BYTE = 0xFF


@dataclass(frozen=True)
class _Buffer:
    """Pinned host memory and its twin on the device, each large enough for the largest shape."""

    host: NDArray[Any]
    device: int


class Context:
    """Used by one thread at a time, which has made the device current."""

    def __init__(self, create_context: Callable[[], Any], graph: onnx.GraphProto, sizes: Sizes) -> None:
        tensors = {value.name: value.type.tensor_type for value in (*graph.input, *graph.output)}
        dtypes = {name: helper.tensor_dtype_to_np_dtype(tensor.elem_type) for name, tensor in tensors.items()}
        self._inputs = {i.name: tuple(axis.dim_value for axis in tensors[i.name].shape.dim) for i in graph.input}
        self._outputs, self._sizes = [output.name for output in graph.output], sizes
        self._canary = next(name for name in self._outputs if dtypes[name] == np.float32)
        """Set to NaN before each run: an execution that does nothing must not leave the last answer behind."""
        self._graph: Any = None
        self._views: dict[str, NDArray[Any]] = {}
        self._runs_at_shape = 0
        # Resources are released in the reverse of this order, also when a later one cannot be had.
        with ExitStack() as stack:
            self._stream = cuda.call("cudaStreamCreateWithFlags", cuda.runtime.cudaStreamNonBlocking)
            stack.callback(_release, "cudaStreamDestroy", self._stream)
            self._buffers = {
                name: _allocate(stack, dtypes[name], shape) for name, shape in self._shapes(sizes.largest).items()
            }
            self._context = checked(create_context(), "create an execution context")
            stack.callback(delattr, self, "_context")
            for name, buffer in self._buffers.items():
                checked(self._context.set_tensor_address(name, buffer.device), f"bind {name}")
            stack.callback(self._drop_graph)
            stack.callback(_release, "cudaStreamSynchronize", self._stream)
            self._resources = stack.pop_all()

    def run(self, inputs: Tensors) -> Tensors:
        if PIXELS not in self._views or self._views[PIXELS].shape != inputs[PIXELS].shape:
            self._reshape(inputs[PIXELS].shape)
        for name in self._inputs:
            np.copyto(self._views[name], inputs[name])
        self._views[self._canary].fill(math.nan)
        # TensorRT finishes its set-up in the first run at a shape, which therefore cannot be captured.
        if self._runs_at_shape == 1:
            try:
                self._capture()
            except EngineError as error:
                _log.warning("Running without a CUDA graph, which is a little slower: %s", error)
        if self._graph is None:
            self._enqueue()
        else:
            cuda.call("cudaGraphLaunch", self._graph, self._stream)
        cuda.call("cudaStreamSynchronize", self._stream)
        self._runs_at_shape += 1
        return {name: self._views[name].copy() for name in self._outputs}

    def close(self) -> None:
        self._resources.close()

    def _shapes(self, pixels_shape: Shape) -> dict[str, Shape]:
        outputs = self._sizes.outputs(pixels_shape)
        return {**self._inputs, PIXELS: pixels_shape, **{name: outputs[name] for name in self._outputs}}

    def _reshape(self, shape: Shape) -> None:
        self._drop_graph()
        self._runs_at_shape = 0
        checked(self._context.set_input_shape(PIXELS, shape), f"take pixels of shape {shape}")
        shapes = self._shapes(shape)
        for name in self._outputs:
            if (actual := tuple(self._context.get_tensor_shape(name))) != shapes[name]:
                raise EngineError(f"TensorRT gives {name} the shape {actual}, expected {shapes[name]}")
        self._views = {name: self._buffers[name].host[: math.prod(s)].reshape(s) for name, s in shapes.items()}

    def _enqueue(self) -> None:
        kinds = cuda.runtime.cudaMemcpyKind
        for name in self._inputs:
            view, device = self._views[name], self._buffers[name].device
            self._copy(device, view.ctypes.data, view.nbytes, kinds.cudaMemcpyHostToDevice)
        view, device = self._views[self._canary], self._buffers[self._canary].device
        cuda.call("cudaMemsetAsync", device, _NAN_BYTE, view.nbytes, self._stream)
        checked(self._context.execute_async_v3(int(self._stream)), "start the engine")
        for name in self._outputs:
            view, device = self._views[name], self._buffers[name].device
            self._copy(view.ctypes.data, device, view.nbytes, kinds.cudaMemcpyDeviceToHost)

    def _copy(self, target: int, source: int, size: int, kind: Any) -> None:
        cuda.call("cudaMemcpyAsync", target, source, size, kind, self._stream)

    def _capture(self) -> None:
        # In this mode, other requests may allocate and synchronise meanwhile.
        mode = cuda.runtime.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        cuda.call("cudaStreamBeginCapture", self._stream, mode)
        with ExitStack() as stack:
            try:
                self._enqueue()
            finally:
                recording = cuda.call("cudaStreamEndCapture", self._stream)
                stack.callback(_release, "cudaGraphDestroy", recording)
            self._graph = cuda.call("cudaGraphInstantiate", recording, 0)

    def _drop_graph(self) -> None:
        if self._graph is not None:
            _release("cudaGraphExecDestroy", self._graph)
            self._graph = None


def _allocate(stack: ExitStack, dtype: np.dtype[Any], shape: Shape) -> _Buffer:
    size = math.prod(shape) * dtype.itemsize
    host = cuda.call("cudaMallocHost", size)
    stack.callback(_release, "cudaFreeHost", host)
    device = cuda.call("cudaMalloc", size)
    stack.callback(_release, "cudaFree", device)
    return _Buffer(np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(host)), dtype), device)


def _release(name: str, resource: object) -> None:
    """A failure here is logged, so that it hides no earlier one and stops no later release."""
    try:
        cuda.call(name, resource)
    except EngineError as error:
        _log.warning("While releasing GPU resources: %s", error)
