"""The ops round the paper's network. They need no torch, so that the benchmark can build its reference without it."""

import onnx

from flawline.contract import CELL_PX, NetworkInfo, SegmenterContract
from flawline.metadata import Geometry
from flawline_engine.graph.builder import GraphBuilder, floats, ints
from flawline_engine.graph.segmenter import SegmenterGraph, gaussian
from flawline_engine.graph.tensors import THRESHOLD

NETWORK = "network/"
STRIDE_PX = 16
MIN_VARIANCE = 1.0
_NETWORK_REACH_PX = 70


def contract_of(blur_px: float) -> SegmenterContract:
    """The reach leaves out the whole scan's statistics, because of which it cannot be tiled."""
    reach_px = _NETWORK_REACH_PX + len(gaussian(blur_px)) // 2
    return SegmenterContract(
        channels=1,
        networks=(NetworkInfo(NETWORK, "float16", ("fold_resizes", "pack_pixels")),),
        bf16_throughout=False,
        tolerance=0.02,
        tileable=False,
        stride_px=STRIDE_PX,
        heat_reach_px=reach_px,
        mask_reach_px=reach_px,
        mask_spread_cells=0,
    )


def assemble(network: onnx.GraphProto, geometry: Geometry, blur_px: float) -> onnx.ModelProto:
    """The mask is where the blurred probability is over the threshold."""
    g = SegmenterGraph(contract_of(blur_px), geometry)
    [logits] = g.inline(network, g.pad(_standardise(g, g.grey()), "reflect"), NETWORK)
    scores = g.smooth(g.op("Sigmoid", logits), 1, gaussian(blur_px))
    cell = [CELL_PX, CELL_PX]
    heat = g.op("MaxPool", g.crop(scores, 1), kernel_shape=cell, strides=cell, ceil_mode=1)
    return g.finish(heat, g.op("Greater", scores, THRESHOLD), 1, logits)


def _standardise(g: GraphBuilder, grey: str) -> str:
    def mean(tensor: str) -> str:
        # Row by row first: one FP32 sum of millions of terms loses digits.
        return g.op("ReduceMean", g.op("ReduceMean", tensor, ints(3)), ints(2))

    centred = g.op("Sub", grey, mean(grey))
    variance = g.op("Max", mean(g.op("Mul", centred, centred)), floats(MIN_VARIANCE))
    return g.op("Div", centred, g.op("Sqrt", variance))
