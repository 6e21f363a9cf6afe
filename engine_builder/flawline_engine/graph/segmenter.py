"""Pre- and post-processing as ONNX ops round a network, from uint8 pixels to the verdict.

The ops obey TensorRT's rules: uint8 meets nothing but a Cast from or to FP32, and no shape depends on
pixel values. docs/model-file.md describes the inputs and outputs.
"""

import functools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx
from onnx import TensorProto, helper

from flawline.metadata import Band, Metadata
from flawline.scan import LUMINANCE, Floats
from flawline_engine.graph.builder import GraphBuilder, Tensor, floats, ints, make_model

PIXELS, THRESHOLD = "pixels", "threshold"
OK, SCORE, MASK, HEAT = OUTPUTS = "ok", "score", "mask", "heat"
NETWORK = "network/"
"""The prefix of the network's nodes and weights, which are the part that may run in FP16."""

CELL_PX = 8
"""The heat map has one score for each square of this size: one byte of the mask wide."""
OUTLINE_PX = 4
"""The lean network gives its pixel logits in squares of this size."""
MULTIPLE_PX = 16
BORDER_PX = 2
"""The lean network takes this much on every side beyond a multiple of MULTIPLE_PX."""
REACH_PX = 70
"""No pixel further away than this changes a logit, whole-scan statistics apart."""
NEARBY_CELLS = 2
"""The lean network's outline counts this far from a cell that is over the threshold."""

ROOT_GAIN, ROOT_OFFSET, ROOT_CENTRE = 256 / 136, 256 * 8 / 136, 4.0
"""(gain × pixel + offset) ** 0.25 - centre follows log((pixel + 8) / 136), so that contrast means much the
same in dim and bright areas. Unlike Log, two Sqrt ops fuse with their neighbours."""
MIN_VARIANCE = 1.0
SCORE_TEMPERATURE = 4.0
"""Divides the lean network's logits, so that strong defects keep their order below a score of 1."""


@dataclass(frozen=True)
class Processing:
    """What surrounds the network."""

    lean: bool
    """Otherwise the paper's: whole-scan statistics, reflection, and one logit a pixel."""
    sigma_px: float
    full_turn: bool
    ignored: tuple[Band, ...] = ()

    @classmethod
    def of(cls, metadata: Metadata) -> Self:
        geometry = metadata.geometry
        return cls(metadata.architecture == "lean", metadata.blur_px, geometry.full_turn, geometry.ignored)

    def context_lines(self, *, outline: bool) -> int:
        """How many lines above and below a tile decide its heat map or, with `outline`, its mask."""
        reach = REACH_PX + self.step_px * (len(self.blur_kernel) // 2 + (NEARBY_CELLS if outline else 0))
        return math.ceil(reach / MULTIPLE_PX) * MULTIPLE_PX

    @property
    def top_lines(self) -> int:
        """How much of a full turn's other end is shown beyond its first and last lines."""
        return self.context_lines(outline=True) if self.full_turn else 0

    @property
    def step_px(self) -> int:
        """The distance between the probabilities that are blurred."""
        return CELL_PX if self.lean else 1

    @property
    def blur_kernel(self) -> Floats:
        """One axis of the Gaussian, in the steps of the map that it blurs."""
        sigma = self.sigma_px / self.step_px
        radius = max(1, math.floor(3 * sigma))
        weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
        return floats(weights / weights.sum())


def output_shapes(lines: int, width: int) -> dict[str, tuple[int, ...]]:
    columns = math.ceil(width / CELL_PX)
    return {OK: (1,), SCORE: (1,), MASK: (lines, columns), HEAT: (math.ceil(lines / CELL_PX), columns)}


def assemble(network: onnx.GraphProto, processing: Processing) -> onnx.ModelProto:
    """Wrap `network`, which takes (1, 1, lines, width) floats to logits."""
    g = GraphBuilder()
    size = g.op("Shape", PIXELS, end=2)
    grey = _luminance(g)
    normalised = _fourth_root(g, grey) if processing.lean else _standardise(g, grey)
    logits = g.inline(network, _pad(g, normalised, size, processing), NETWORK)
    heat, packed = (_segment_cells if processing.lean else _segment_pixels)(g, logits, size, processing)

    top = ints(processing.top_lines, 0)
    mask_end = g.op("Add", top, _divide_up(g, size, ints(1, 8)))
    g.op("Cast", g.op("Slice", packed, top, mask_end), to=TensorProto.UINT8, output=MASK)
    g.op("Squeeze", heat, ints(0, 1), output=HEAT)
    _judge(g, logits[0])
    graph = g.graph(
        [
            helper.make_tensor_value_info(PIXELS, TensorProto.UINT8, ["lines", "width", "channels"]),
            helper.make_tensor_value_info(THRESHOLD, TensorProto.FLOAT, [1]),
        ],
        [
            helper.make_tensor_value_info(OK, TensorProto.BOOL, [1]),
            helper.make_tensor_value_info(SCORE, TensorProto.FLOAT, [1]),
            helper.make_tensor_value_info(MASK, TensorProto.UINT8, ["lines", "columns"]),
            helper.make_tensor_value_info(HEAT, TensorProto.FLOAT, ["rows", "columns"]),
        ],
    )
    return make_model(graph)


def network_of(model: onnx.ModelProto) -> onnx.GraphProto:
    """The inverse of `assemble`, so that the network can be wrapped for a tile or rewritten for speed."""

    def inner(name: str) -> str:
        return name.removeprefix(NETWORK)

    graph = onnx.GraphProto()
    graph.CopyFrom(model.graph)
    entry, *nodes = (node for node in graph.node if node.output[0].startswith(NETWORK))
    weights = [tensor for tensor in graph.initializer if tensor.name.startswith(NETWORK)]
    read = {name for node in nodes for name in node.input}
    # The map of findings comes before the outline.
    ends = [inner(entry.output[0]), *(inner(node.output[0]) for node in nodes if node.output[0] not in read)]
    for node in nodes:
        node.name, node.input[:], node.output[:] = "", list(map(inner, node.input)), list(map(inner, node.output))
    for tensor in weights:
        tensor.name = inner(tensor.name)
    image, *logits = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ends)
    return helper.make_graph(nodes, "network", [image], logits, weights)


def specialise(model: onnx.ModelProto, *, outline: bool = True) -> onnx.ModelProto:
    """The graph that an engine runs: straight-line code for grey scans, and no default threshold.

    Without `outline` it has no mask, and none of the work that only the mask needs.
    """
    graph = onnx.GraphProto()
    graph.CopyFrom(model.graph)
    nodes = list(graph.node)
    place = [node.op_type for node in nodes].index("If")
    branch = helper.get_node_attr_value(nodes[place], "then_branch")
    branch.node[-1].output[0] = nodes[place].output[0]
    nodes[place : place + 1] = branch.node
    outputs = [output for output in graph.output if outline or output.name != MASK]
    needed, kept = {output.name for output in outputs}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    needed.discard(THRESHOLD)
    constants = [tensor for tensor in (*graph.initializer, *branch.initializer) if tensor.name in needed]
    graph.input[0].type.tensor_type.shape.dim[2].dim_value = 1
    return make_model(helper.make_graph(kept[::-1], graph.name, graph.input, outputs, constants))


def _divide_up(g: GraphBuilder, size: Tensor, divisor: Tensor) -> str:
    return g.op("Div", g.op("Add", size, g.op("Sub", divisor, ints(1))), divisor)


def _luminance(g: GraphBuilder) -> str:
    """(lines, width, channels) to (1, 1, lines, width). Grey scans take a branch of their own."""

    def branch(name: str, weights: Floats | None) -> onnx.GraphProto:
        b = GraphBuilder(f"{name}/")
        image = b.op("Unsqueeze", b.op("Cast", PIXELS, to=TensorProto.FLOAT), ints(0))
        image = b.op("Transpose", image, perm=[0, 3, 1, 2])
        if weights is not None:
            image = b.op("Round", b.op("Conv", image, weights))
        return b.graph([], [helper.make_tensor_value_info(image, TensorProto.FLOAT, None)])

    return g.op(
        "If",
        g.op("Equal", g.op("Shape", PIXELS, start=2), ints(1)),
        then_branch=branch("grey", None),
        else_branch=branch("colour", floats(LUMINANCE).reshape(1, 3, 1, 1)),
    )


def _fourth_root(g: GraphBuilder, grey: str) -> str:
    scaled = g.op("Add", g.op("Mul", grey, floats(ROOT_GAIN)), floats(ROOT_OFFSET))
    return g.op("Sub", g.op("Sqrt", g.op("Sqrt", scaled)), floats(ROOT_CENTRE))


def _standardise(g: GraphBuilder, grey: str) -> str:
    def mean(tensor: str) -> str:
        # Line by line first: one FP32 sum of millions of terms loses digits.
        return g.op("ReduceMean", g.op("ReduceMean", tensor, ints(3)), ints(2))

    centred = g.op("Sub", grey, mean(grey))
    variance = g.op("Max", mean(g.op("Mul", centred, centred)), floats(MIN_VARIANCE))
    return g.op("Div", centred, g.op("Sqrt", variance))


def _pad(g: GraphBuilder, image: str, size: str, processing: Processing) -> str:
    border, mode = (BORDER_PX, "edge") if processing.lean else (0, "reflect")
    whole = g.op("Mul", _divide_up(g, size, ints(MULTIPLE_PX)), ints(MULTIPLE_PX))
    beyond = g.op("Add", g.op("Sub", whole, size), ints(border))
    if not processing.full_turn:
        return g.op("Pad", image, g.join(ints(0, 0, border, border, 0, 0), beyond), mode=mode)
    below, right = (g.op("Gather", beyond, ints(axis)) for axis in (0, 1))
    before = g.op("Slice", image, ints(-processing.top_lines - border), ints(np.iinfo(np.int32).max), ints(2))
    after = g.op("Slice", image, ints(0), g.op("Add", below, ints(processing.top_lines)), ints(2))
    turn = g.op("Concat", before, image, after, axis=2)
    return g.op("Pad", turn, g.join(ints(0, 0, 0, border, 0, 0, 0), right), mode=mode)


def _blur(g: GraphBuilder, image: str, kernel: Floats) -> str:
    # Repeating the border keeps a defect there as strong as one in the middle.
    radius = len(kernel) // 2
    image = g.op("Pad", image, ints(0, 0, radius, radius, 0, 0, radius, radius), mode="edge")
    return g.op("Conv", g.op("Conv", image, kernel.reshape(1, 1, -1, 1)), kernel.reshape(1, 1, 1, -1))


def _smooth(g: GraphBuilder, probabilities: str, size: str, processing: Processing) -> str:
    """Blur, so that what is ignored neither scores nor lends its score to a neighbour."""
    if not processing.ignored:
        return _blur(g, probabilities, processing.blur_kernel)
    bands = [_inside(g, band, probabilities, size, processing) for band in processing.ignored]
    ignored = functools.reduce(lambda first, second: g.op("Or", first, second), bands)
    blurred = _blur(g, g.op("Where", ignored, floats(0), probabilities), processing.blur_kernel)
    return g.op("Where", ignored, floats(0), blurred)


def _inside(g: GraphBuilder, band: Band, image: str, size: str, processing: Processing) -> str:
    """True for each row or column of `image` that lies wholly in the band. What straddles it is judged."""
    axis = "yx".index(band.axis)
    length, step = g.op("Gather", size, ints(axis)), ints(processing.step_px)
    count = g.op("Gather", g.op("Shape", image), np.array(2 + axis, np.int64))
    first = g.op("Mul", g.op("Range", np.array(0, np.int64), count, np.array(1, np.int64)), step)
    # Padding goes with the pixel next to it.
    first = g.op("Max", g.op("Sub", first, ints(0 if axis else processing.top_lines)), ints(0))
    beyond = g.op("Min", g.op("Add", first, step), length)

    def bound(value: int) -> Tensor:
        return g.op("Add", length, ints(value)) if value < 0 else ints(value)

    after_start = g.op("GreaterOrEqual", first, bound(band.start or 0))
    inside = g.op("And", after_start, g.op("LessOrEqual", beyond, length if band.stop is None else bound(band.stop)))
    return inside if axis else g.op("Unsqueeze", inside, ints(1))


def _crop(g: GraphBuilder, image: str, top: int, size: str) -> str:
    return g.op("Slice", image, ints(top, 0), g.op("Add", ints(top, 0), size), ints(2, 3))


def _segment_pixels(g: GraphBuilder, logits: list[str], size: str, processing: Processing) -> tuple[str, str]:
    """The paper's way: the mask is where the blurred probability is over the threshold."""
    blurred = _smooth(g, g.op("Sigmoid", logits[0]), size, processing)
    cell = [CELL_PX, CELL_PX]
    inside = _crop(g, blurred, processing.top_lines, size)
    heat = g.op("MaxPool", inside, kernel_shape=cell, strides=cell, ceil_mode=1)
    return heat, _pack(g, g.op("Greater", blurred, THRESHOLD), 1)


def _segment_cells(g: GraphBuilder, logits: list[str], size: str, processing: Processing) -> tuple[str, str]:
    """Blur and threshold the cells, then take the outline in and beside those that are over."""
    found, outline = logits
    top, cells = processing.top_lines // CELL_PX, _divide_up(g, size, ints(CELL_PX))
    blurred = _smooth(g, g.op("Sigmoid", g.op("Div", found, floats(SCORE_TEMPERATURE))), size, processing)
    heat = _crop(g, blurred, top, cells)

    nearby = g.op("MaxPool", blurred, kernel_shape=[2 * NEARBY_CELLS + 1] * 2, pads=[NEARBY_CELLS] * 4)
    cut = g.op("Where", g.op("Greater", nearby, THRESHOLD), floats(0), floats(1e30))
    scales = floats([1, 1, CELL_PX // OUTLINE_PX, CELL_PX // OUTLINE_PX])
    cut = g.op("Resize", cut, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    return heat, _pack(g, g.op("Greater", outline, cut), OUTLINE_PX)


def _pack(g: GraphBuilder, marks: str, side: int) -> str:
    """(1, side², rows, columns) bools to (rows × side, bytes) floats, as `np.packbits` along each line."""
    bit_values = 2.0 ** np.arange(7, -1, -1).reshape(8 // side, side)
    weights = np.einsum("or,kc->orck", np.eye(side), bit_values).reshape(side, side * side, 1, -1)
    packed = g.op("Conv", g.op("Cast", marks, to=TensorProto.FLOAT), floats(weights), strides=[1, 8 // side])
    return g.op("Flatten", g.op("Transpose", packed, perm=[0, 2, 1, 3]), axis=3)


def _judge(g: GraphBuilder, logits: str) -> None:
    # Runtimes' maxima skip NaN, and a sigmoid turns -inf into a clean pixel. A sum keeps both.
    total = g.op("Abs", g.op("ReduceSum", logits, keepdims=0))
    peak = g.op("Reshape", g.op("ReduceMax", HEAT, keepdims=0), ints(1))
    g.op("Where", g.op("Less", total, floats(1e30)), peak, floats([np.nan]), output=SCORE)
    # Phrased so that neither NaN nor a buffer of zeros reads as a pass.
    g.op("LessOrEqual", SCORE, THRESHOLD, output=OK)
