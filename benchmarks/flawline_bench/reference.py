"""The yardstick: the paper's graph, layer for layer, in ONNX Runtime as it comes.

Its weights are random, since the time does not depend on them.
"""

import math
import time

import numpy as np
import onnx
from onnx import TensorProto, helper

from flawline.metadata import Extent, Geometry
from flawline.scan import Pixels
from flawline_engine.graph.builder import GraphBuilder, floats, ints
from flawline_engine.graph.specialise import specialise
from flawline_engine.graph.tensors import PIXELS, THRESHOLD
from flawline_training.segmenters.paper.graph import assemble, contract_of

BLUR_PX = 2
_RUNS = 7


def reference_network() -> onnx.GraphProto:
    g, rng = GraphBuilder(), np.random.default_rng(0)

    def convolve(image: str, inputs: int, outputs: int, side: int, stride: int) -> str:
        weights = rng.normal(0, 1 / (side * math.sqrt(inputs)), (outputs, inputs, side, side))
        return g.op("Conv", image, floats(weights), floats(np.zeros(outputs)), strides=[stride, stride])

    image = "image"
    for index, (inputs, outputs) in enumerate(((1, 16), (16, 32), (32, 64), (64, 32), (32, 16), (16, 8))):
        encoder = index < 3
        if not encoder:
            image = g.op("Resize", image, "", floats([1, 1, 2, 2]), mode="linear")
        image = g.op("Pad", image, ints(0, 0, 3, 3, 0, 0, 3, 3), mode="reflect")
        image = g.op("LeakyRelu", convolve(image, inputs, outputs, 7, 2 if encoder else 1), alpha=0.3)
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)]
        for name in ("image", convolve(image, 8, 1, 1, 1))
    ]
    return g.graph(*ends)


def time_reference(grey: Pixels) -> float | None:
    """The median in ms, on this machine's CPU with no transport. None without ONNX Runtime."""
    try:
        import onnxruntime
    except ModuleNotFoundError:
        return None
    geometry = Geometry(Extent.around([grey.shape[1]]), Extent.around([len(grey)]))
    graph = specialise(assemble(reference_network(), geometry, BLUR_PX), contract_of(BLUR_PX))
    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
    inputs = {PIXELS: np.ascontiguousarray(grey[:, :, None]), THRESHOLD: floats([0.5])}
    times_ms = []
    for _ in range(2 + _RUNS):
        started = time.perf_counter()
        session.run(None, inputs)
        times_ms.append(1000 * (time.perf_counter() - started))
    return float(np.median(times_ms[2:]))
