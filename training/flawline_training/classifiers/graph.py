"""A classifier's pre- and post-processing as ONNX ops, from uint8 pixels of any size to confidences."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from flawline.contract import ClassifierContract, NetworkInfo
from flawline.patches import PATCH_PX
from flawline.scan import LUMINANCE, Floats
from flawline_engine.graph.builder import GraphBuilder, floats, ints, make_model
from flawline_engine.graph.tensors import CONFIDENCES, PATCH, PIXELS

VARIANCE_FLOOR = 1000.0
"""Added to a patch's variance before it is standardised, so that a smooth surface still looks smooth."""
BLANK_VARIANCE = 0.05
"""Under this, the confidences fade to equal ones."""
_NETWORK = "network/"
CONTRACT = ClassifierContract(
    channels=1, networks=(NetworkInfo(_NETWORK, "float16"),), bf16_throughout=False, tolerance=0.05, patch_px=PATCH_PX
)


def assemble_classifier(network: onnx.GraphProto, weights: Floats, bias: Floats) -> onnx.ModelProto:
    """Wrap `network`, which takes (batch, 1, PATCH_PX, PATCH_PX) floats to maps of features.

    The last layer, of shape (labels, features), reads each map's mean and then each one's maximum, and stays in FP32.
    """
    _fit(g := GraphBuilder())
    centred = g.op("Sub", PATCH, g.op("ReduceMean", PATCH, ints(2, 3)))
    variance = g.op("ReduceMean", g.op("Mul", centred, centred), ints(2, 3))
    deviation = g.op("Sqrt", g.op("Add", variance, floats(VARIANCE_FLOOR)))
    [maps] = g.inline(network, g.op("Div", centred, deviation), _NETWORK)
    features = g.op("Concat", *(g.op(op, maps, ints(2, 3), keepdims=0) for op in ("ReduceMean", "ReduceMax")), axis=1)
    # Cleansing keeps blank patches from the network, so its answer to one means nothing.
    shown = g.op("Min", g.op("Div", g.op("Flatten", variance), floats(BLANK_VARIANCE)), floats(1))
    g.op("Softmax", g.op("Mul", g.op("Gemm", features, weights, bias, transB=1), shown), output=CONFIDENCES)
    pixels = helper.make_tensor_value_info(PIXELS, TensorProto.UINT8, ["batch", "lines", "width", "channels"])
    confidences = helper.make_tensor_value_info(CONFIDENCES, TensorProto.FLOAT, ["batch", len(bias)])
    return make_model(g.graph([pixels], [confidences]))


def _fit(g: GraphBuilder) -> None:
    """`to_grey` and `fit_patch`. TensorRT's Resize cannot average, so the scaling is two matrix products."""
    size, channels = g.op("Shape", PIXELS, start=1, end=3), g.op("Shape", PIXELS, start=3)
    side = g.op("Min", g.op("Gather", size, ints(0)), g.op("Gather", size, ints(1)))
    corner = g.op("Div", g.op("Sub", size, side), ints(2))
    square = g.op("Slice", g.op("Cast", PIXELS, to=TensorProto.FLOAT), corner, g.op("Add", corner, side), ints(1, 2))
    first = g.op("Div", channels, ints(3))
    weights = g.op("Slice", floats([1, *LUMINANCE]), first, g.op("Add", first, channels))
    grey = g.op("Round", g.op("ReduceSum", g.op("Mul", square, weights), ints(3), keepdims=0))

    step = g.op("Div", g.op("Cast", side, to=TensorProto.FLOAT), floats(PATCH_PX))
    starts, ends = (g.op("Mul", floats(np.arange(PATCH_PX)[:, None] + end), step) for end in (0, 1))
    places = g.op("Range", np.array(0, np.int64), g.op("Squeeze", side, ints(0)), np.array(1, np.int64))
    places = g.op("Cast", places, to=TensorProto.FLOAT)
    overlap = g.op("Sub", g.op("Min", ends, g.op("Add", places, floats(1))), g.op("Max", starts, places))
    shares = g.op("Div", g.op("Relu", overlap), step)
    scaled = g.op("MatMul", g.op("MatMul", shares, grey), g.op("Transpose", shares))
    g.op("Unsqueeze", g.op("Round", scaled), ints(1), output=PATCH)
