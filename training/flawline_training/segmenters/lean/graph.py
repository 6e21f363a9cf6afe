"""The ops round the lean network, and the numbers that its training shares with them."""

import onnx

from flawline.contract import CELL_PX, NetworkInfo, SegmenterContract
from flawline.metadata import Geometry
from flawline.scan import Floats
from flawline_engine.graph.builder import floats
from flawline_engine.graph.segmenter import SegmenterGraph, gaussian
from flawline_engine.graph.tensors import THRESHOLD

NETWORK = "network/"
STRIDE_PX = 16
BORDER_PX = 2
"""The network takes this much on every side beyond a multiple of its stride."""
OUTLINE_PX = 4
"""It gives its pixel logits in squares of this size."""
NEARBY_CELLS = 2
"""Its outline counts this far from a cell that is over the threshold."""
_NETWORK_REACH_PX = 70

ROOT_GAIN, ROOT_OFFSET, ROOT_CENTRE = 256 / 136, 256 * 8 / 136, 4.0
"""(gain × pixel + offset) ** 0.25 - centre follows log((pixel + 8) / 136), so that contrast means much the
same in dim and bright areas. Unlike Log, two Sqrt ops fuse with their neighbours."""
SCORE_TEMPERATURE = 4.0
"""Divides the logits, so that strong defects keep their order below a score of 1."""


def blur_kernel(blur_px: float) -> Floats:
    return gaussian(blur_px / CELL_PX)


def contract_of(geometry: Geometry, blur_px: float) -> SegmenterContract:
    heat_reach_px = _NETWORK_REACH_PX + CELL_PX * (len(blur_kernel(blur_px)) // 2)
    return SegmenterContract(
        channels=1,
        networks=(NetworkInfo(NETWORK, "float16", ("pack_pixels",)),),
        bf16_throughout=True,
        tolerance=0.02,
        tileable=all(band.axis == "x" for band in geometry.ignored),
        stride_px=STRIDE_PX,
        heat_reach_px=heat_reach_px,
        mask_reach_px=heat_reach_px + CELL_PX * NEARBY_CELLS,
        mask_spread_cells=NEARBY_CELLS,
    )


def assemble(network: onnx.GraphProto, geometry: Geometry, blur_px: float) -> onnx.ModelProto:
    """Blur and threshold the cells, then take the outline in and beside those that are over."""
    g = SegmenterGraph(contract_of(geometry, blur_px), geometry)
    scaled = g.op("Add", g.op("Mul", g.grey(), floats(ROOT_GAIN)), floats(ROOT_OFFSET))
    image = g.op("Sub", g.op("Sqrt", g.op("Sqrt", scaled)), floats(ROOT_CENTRE))
    cell_logits, pixel_logits = g.inline(network, g.pad(image, "edge", BORDER_PX), NETWORK)

    scores = g.op("Sigmoid", g.op("Div", cell_logits, floats(SCORE_TEMPERATURE)))
    scores = g.smooth(scores, CELL_PX, blur_kernel(blur_px))
    nearby = g.op("MaxPool", scores, kernel_shape=[2 * NEARBY_CELLS + 1] * 2, pads=[NEARBY_CELLS] * 4)
    least_logit = g.op("Where", g.op("Greater", nearby, THRESHOLD), floats(0), floats(1e30))
    scales = floats([1, 1, CELL_PX // OUTLINE_PX, CELL_PX // OUTLINE_PX])
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    marks = g.op("Greater", pixel_logits, g.op("Resize", least_logit, "", scales, **nearest))
    return g.finish(g.crop(scores, CELL_PX), marks, OUTLINE_PX, cell_logits)
