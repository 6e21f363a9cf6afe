"""The TensorRT engine that all requests share."""

import onnx

from flawline.errors import EngineError
from flawline.metadata import Geometry
from flawline.scan import Pixels
from flawline_engine.backends.base import Outputs, Pool
from flawline_engine.backends.tensorrt import cache, cuda, library
from flawline_engine.backends.tensorrt.build import BuildOptions, build_plan
from flawline_engine.backends.tensorrt.context import Context
from flawline_engine.precision import to_fp16


class TensorRtEngine:
    def __init__(self, graph: onnx.ModelProto, geometry: Geometry) -> None:
        gpu = cuda.describe_gpu()
        trt = library.load()
        self.device, self.precision = f"{gpu}, {trt.__name__} {trt.__version__}", "fp16"
        data, options = to_fp16(graph).SerializeToString(), BuildOptions.covering(geometry)
        cuda.call("cudaSetDevice", cuda.DEVICE)
        try:
            self._runtime = trt.Runtime(library.logger(trt))
        # The bindings turn a null pointer from a constructor into a TypeError.
        except TypeError as error:
            raise EngineError("TensorRT could not create a runtime") from error
        self._engine = cache.load_or_build(
            cache.entry_path(trt, gpu, data, options),
            self._runtime.deserialize_cuda_engine,
            lambda: build_plan(trt, data, options),
        )
        outputs = [output.name for output in graph.graph.output]
        self._contexts = Pool(lambda: Context(self._create_context, outputs, options.largest), Context.close)

    def run(self, pixels: Pixels, threshold: float) -> Outputs:
        # The current device belongs to the thread.
        cuda.call("cudaSetDevice", cuda.DEVICE)
        with self._contexts.borrow() as context:
            return context.run(pixels[:, :, None], threshold)

    def prepare(self, shape: tuple[int, int]) -> None:
        """The plan is already tuned for the typical shape."""

    def close(self) -> None:
        """Each object must go before the one that made it."""
        self._contexts.close()
        self._engine = None
        self._runtime = None

    def _create_context(self) -> object:
        """A context is not handed the engine itself, which a traceback could then keep alive past `close`."""
        return self._engine.create_execution_context()
