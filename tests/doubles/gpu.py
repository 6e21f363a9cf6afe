"""A strict stand-in for CUDA and TensorRT.

Work is queued, and done only at the synchronise. Any call can be made to fail in the way that the real one does.
Whatever a real GPU would not forgive is an AssertionError, or an entry in `misuse` where nothing can be raised.
"""

import enum
import itertools
import json
import threading
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from cuda.bindings import runtime as real

from flawline_engine.graph.tensors import output_shapes

SUCCESS, FAILURE = real.cudaError_t.cudaSuccess, real.cudaError_t.cudaErrorUnknown
_PLAN = b"plan:"


class Gpu:
    def __init__(self):
        self.calls, self.misuse = [], []
        self.fail_at, self.failed = None, None
        self.silent = False
        """Executions report success and do nothing."""
        self.live = {}
        """Each resource's kind and object, by handle."""
        self.builds = 0
        self._handles, self._thread, self._lock = itertools.count(1), threading.local(), threading.Lock()
        self.runtime, self.tensorrt = _Runtime(self), _tensorrt(self)

    def fails(self, name):
        with self._lock:
            self.calls.append(name)
            if len(self.calls) - 1 == self.fail_at:
                self.failed = name
                return True
        return False

    def make(self, kind, value=None, handle=None):
        handle = handle or next(self._handles)
        self.live[handle] = kind, value
        return handle

    def get(self, kind, handle):
        assert getattr(self._thread, "has_device", False), "this thread has no current device"
        assert self.live.get(handle, (None,))[0] == kind, f"not a live {kind}"
        return self.live[handle][1]

    def count(self, *kinds):
        return sum(kind in kinds for kind, _ in list(self.live.values()))

    def enqueue(self, stream, work):
        stream = self.get("stream", stream)
        (stream.queue if stream.capture is None else stream.capture).append(work)

    def memory(self, kind, address, size):
        block = self.get(kind, address)
        assert size <= len(block), f"{size} bytes overrun {kind} memory"
        return block[:size]


class _Runtime:
    cudaError_t, cudaMemcpyKind = real.cudaError_t, real.cudaMemcpyKind
    cudaStreamCaptureMode, cudaStreamNonBlocking = real.cudaStreamCaptureMode, real.cudaStreamNonBlocking

    def __init__(self, gpu):
        self._gpu = gpu

    def __getattr__(self, name):
        work = getattr(type(self), f"_{name}")
        assert callable(getattr(real, name))

        def call(*arguments):
            if self._gpu.fails(name):
                # These end or release their object even when they report an error.
                if name.endswith(("Destroy", "Free", "FreeHost", "Synchronize")):
                    work(self, *arguments)
                elif name == "cudaStreamEndCapture":
                    self._gpu.get("stream", arguments[0]).capture = None
                return FAILURE, None
            value = work(self, *arguments)
            return (SUCCESS,) if value is None else (SUCCESS, value)

        return call

    def _cudaGetDeviceCount(self):
        return 1

    def _cudaGetDeviceProperties(self, device):
        return SimpleNamespace(name=b"Test double", major=9, minor=0)

    def _cudaSetDevice(self, device):
        self._gpu._thread.has_device = True

    def _cudaStreamCreateWithFlags(self, flags):
        assert flags == real.cudaStreamNonBlocking
        return self._gpu.make("stream", SimpleNamespace(queue=[], capture=None))

    def _allocate(self, kind, size):
        block = np.full(size + 256, 0x5A, np.uint8)
        block = block[-block.ctypes.data % 256 :][:size]
        return self._gpu.make(kind, block, block.ctypes.data)

    def _release(self, kind, handle):
        assert self._gpu.live.pop(handle)[0] == kind

    def _cudaMalloc(self, size):
        return self._allocate("device", size)

    def _cudaMallocHost(self, size):
        return self._allocate("pinned", size)

    def _cudaFree(self, address):
        self._release("device", address)

    def _cudaFreeHost(self, address):
        self._release("pinned", address)

    def _cudaStreamDestroy(self, stream):
        assert not self._gpu.live[stream][1].queue, "work is still queued"
        self._release("stream", stream)

    def _cudaGraphDestroy(self, graph):
        self._release("graph", graph)

    def _cudaGraphExecDestroy(self, graph):
        self._release("executable", graph)

    def _cudaMemcpyAsync(self, target, source, size, kind, stream):
        to, origin = (
            ("device", "pinned") if kind == real.cudaMemcpyKind.cudaMemcpyHostToDevice else ("pinned", "device")
        )
        memory = self._gpu.memory
        self._gpu.enqueue(stream, lambda: np.copyto(memory(to, target, size), memory(origin, source, size)))

    def _cudaMemsetAsync(self, address, value, size, stream):
        self._gpu.enqueue(stream, lambda: self._gpu.memory("device", address, size).fill(value))

    def _cudaStreamSynchronize(self, stream):
        stream = self._gpu.live[stream][1]
        assert stream.capture is None, "synchronised during a capture"
        while stream.queue:
            stream.queue.pop(0)()

    def _cudaStreamBeginCapture(self, stream, mode):
        assert mode == real.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        self._gpu.get("stream", stream).capture = []

    def _cudaStreamEndCapture(self, stream):
        stream = self._gpu.get("stream", stream)
        work, stream.capture = stream.capture, None
        return self._gpu.make("graph", work)

    def _cudaGraphInstantiate(self, graph, flags):
        return self._gpu.make("executable", self._gpu.get("graph", graph))

    def _cudaGraphLaunch(self, graph, stream):
        for work in self._gpu.get("executable", graph):
            self._gpu.enqueue(stream, work)


def _tensorrt(gpu):
    """Every public name here is checked against the real bindings."""

    class NetworkDefinitionCreationFlag(enum.IntEnum):
        STRONGLY_TYPED = 5

    class ILogger:
        class Severity(enum.IntEnum):
            WARNING = 2

        def log(self, severity, message):
            raise NotImplementedError

    class INetworkDefinition:
        _graph = None

    class IOptimizationProfile:
        def set_shape(self, name, smallest, typical, largest):
            assert name == "pixels"
            assert all(a <= b <= c for a, b, c in zip(smallest, typical, largest, strict=True))
            self._range = smallest, largest

    class IBuilderConfig:
        __slots__ = "_range", "builder_optimization_level"

        def add_optimization_profile(self, profile):
            self._range = profile._range
            return -1 if gpu.fails("add_optimization_profile") else 0

    class OnnxParser:
        num_errors = 1

        def __init__(self, network, logger):
            self._network = network

        def parse(self, graph):
            self._network._graph = graph
            return not gpu.fails("parse")

        def get_error(self, index):
            return "injected"

    class Builder:
        def __init__(self, logger):
            if gpu.fails("Builder"):
                raise TypeError("pybind11::init(): factory function returned nullptr")

        def create_network(self, flags):
            assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
            return None if gpu.fails("create_network") else INetworkDefinition()

        def create_optimization_profile(self):
            return None if gpu.fails("create_optimization_profile") else IOptimizationProfile()

        def create_builder_config(self):
            return None if gpu.fails("create_builder_config") else IBuilderConfig()

        def build_serialized_network(self, network, config):
            gpu.builds += 1
            plan = _PLAN + json.dumps(config._range).encode() + b"\n" + network._graph
            return None if gpu.fails("build_serialized_network") else memoryview(plan)

    class Owned:
        def _own(self, kind, owner=None):
            self._handle, self._owner = gpu.make(kind), owner and owner._handle

        def __del__(self):
            if hasattr(self, "_handle"):
                del gpu.live[self._handle]
                if self._owner and self._owner not in gpu.live:
                    gpu.misuse.append(f"{type(self).__name__} outlived the object that made it")

    class Runtime(Owned):
        def __init__(self, logger):
            assert "cudaGetDeviceCount" in gpu.calls, "without a driver, this ends in a segmentation fault"
            if gpu.fails("Runtime"):
                raise TypeError("pybind11::init(): factory function returned nullptr")
            self._own("runtime")

        def deserialize_cuda_engine(self, plan):
            stale = not plan.startswith(_PLAN)
            return None if gpu.fails("deserialize_cuda_engine") or stale else ICudaEngine(self, plan[len(_PLAN) :])

    class ICudaEngine(Owned):
        def __init__(self, runtime, plan):
            self._own("engine", runtime)
            shapes, graph = plan.split(b"\n", 1)
            self._range = np.array(json.loads(shapes))
            assert any(t.data_type == onnx.TensorProto.FLOAT16 for t in onnx.load_from_string(graph).graph.initializer)
            self._session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])

        def create_execution_context(self):
            return None if gpu.fails("create_execution_context") else IExecutionContext(self)

    class IExecutionContext(Owned):
        def __init__(self, engine):
            self._own("context", engine)
            self._range, self._session = engine._range, engine._session
            self._addresses, self._shape, self._warm, self._stream = {}, None, False, None

        def set_tensor_address(self, name, address):
            assert address % 256 == 0
            self._addresses[name] = address
            return not gpu.fails("set_tensor_address")

        def set_input_shape(self, name, shape):
            self._shape, self._warm = tuple(shape), False
            inside = (self._range[0] <= shape).all() and (self._range[1] >= shape).all()
            return not gpu.fails("set_input_shape") and bool(inside)

        def get_tensor_shape(self, name):
            if gpu.fails("get_tensor_shape"):
                return (-1,)
            if name == "confidences":
                return self._shape[0], self._session.get_outputs()[0].shape[1]
            return output_shapes(*self._shape[:2])[name]

        def execute_async_v3(self, stream):
            assert self._stream in (None, stream), "one context on two streams"
            assert self._warm or gpu.get("stream", stream).capture is None, "captured the first run at a shape"
            if gpu.fails("execute_async_v3"):
                return False
            self._warm, self._stream = True, stream
            # A CUDA graph keeps the addresses and the shape that it was recorded with.
            session, addresses, shape = self._session, dict(self._addresses), self._shape
            gpu.enqueue(stream, lambda: gpu.silent or _execute(gpu, session, addresses, shape))
            return True

    classes = [
        *(NetworkDefinitionCreationFlag, ILogger, INetworkDefinition, IOptimizationProfile, IBuilderConfig),
        *(OnnxParser, Builder, Runtime, ICudaEngine, IExecutionContext),
    ]
    module = ModuleType("tensorrt")
    vars(module).update({cls.__name__: cls for cls in classes}, __version__="11.0")
    return module


def _execute(gpu, session, addresses, shape):
    inputs = {"pixels": gpu.memory("device", addresses["pixels"], int(np.prod(shape))).reshape(shape)}
    if "threshold" in addresses:
        inputs["threshold"] = gpu.memory("device", addresses["threshold"], 4).view(np.float32)
    for output, array in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        gpu.memory("device", addresses[output.name], array.nbytes)[:] = array.reshape(-1).view(np.uint8)
