"""The TensorRT engine that all requests share."""

import onnx

from flawline.contract import Contract
from flawline.errors import EngineError
from flawline_engine.backends.runner import Pool, Shape, Sizes, Tensors
from flawline_engine.backends.tensorrt import cache, cuda, library
from flawline_engine.backends.tensorrt.build import build_plan
from flawline_engine.backends.tensorrt.context import Context
from flawline_engine.graph.precision import to_fp16


class TensorRtRunner:
    def __init__(self, graph: onnx.ModelProto, contract: Contract, sizes: Sizes) -> None:
        gpu = cuda.describe_gpu()
        trt = library.load()
        self.device, self.precision = f"{gpu}, {trt.__name__} {trt.__version__}", "fp16"
        data = to_fp16(graph, contract).SerializeToString()
        cuda.call("cudaSetDevice", cuda.DEVICE)
        try:
            self._runtime = trt.Runtime(library.logger(trt))
        # The bindings turn a null pointer from a constructor into a TypeError.
        except TypeError as error:
            raise EngineError("TensorRT could not create a runtime") from error
        self._engine = cache.load_or_build(
            cache.entry_path(trt, gpu, data, sizes),
            self._runtime.deserialize_cuda_engine,
            lambda: build_plan(trt, data, sizes),
        )
        self._contexts = Pool(lambda: Context(self._create_context, graph.graph, sizes), Context.close)

    def run(self, inputs: Tensors) -> Tensors:
        # The current device belongs to the thread.
        cuda.call("cudaSetDevice", cuda.DEVICE)
        with self._contexts.borrow() as context:
            return context.run(inputs)

    def prepare(self, shape: Shape) -> None:
        """The plan is already tuned for the typical shape."""

    def close(self) -> None:
        """Each object must go before the one that made it."""
        self._contexts.close()
        self._engine = None
        self._runtime = None

    def _create_context(self) -> object:
        """A context is not handed the engine itself, which a traceback could then keep alive past `close`."""
        return self._engine.create_execution_context()
