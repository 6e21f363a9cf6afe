"""The steps from which an architecture builds its graph, from uint8 pixels to the verdict.

The ops obey TensorRT's rules: uint8 meets nothing but a Cast from or to FP32, and no shape depends on pixel values.
"""

import functools
import math

import numpy as np
import onnx
from onnx import TensorProto, helper

from flawline.contract import CELL_PX, SegmenterContract
from flawline.metadata import Band, Geometry
from flawline.scan import LUMINANCE, Floats
from flawline_engine.graph.builder import END, GraphBuilder, Tensor, floats, ints, make_model
from flawline_engine.graph.tensors import HEAT, MASK, OK, PIXELS, SCORE, THRESHOLD, TURN


def turn_rows(contract: SegmenterContract, geometry: Geometry) -> int:
    """How many of a full turn's last rows are shown above its first."""
    return contract.in_strides(contract.mask_reach_px) if geometry.full_turn else 0


def join_ends(g: GraphBuilder, image: str, rows: int, stride_px: int) -> str:
    """Show a full turn's other end above and below it. Below, a stride more serves the last, partial cells."""
    above = g.op("Slice", image, ints(-rows), ints(END), ints(2))
    below = g.op("Slice", image, ints(0), ints(rows + stride_px), ints(2))
    return g.op("Concat", above, image, below, axis=2, output=TURN + image)


def drop_joined(g: GraphBuilder, image: str, rows: int, axis: int) -> str:
    """Take off what `join_ends` put above."""
    return g.op("Slice", image, ints(rows), ints(END), ints(axis), output=TURN + image)


def gaussian(sigma: float) -> Floats:
    """One axis of the kernel."""
    radius = max(1, math.floor(3 * sigma))
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return floats(weights / weights.sum())


class SegmenterGraph(GraphBuilder):
    """Images and maps are (1, channels, rows, columns). A map's `step_px` is the distance between its values."""

    def __init__(self, contract: SegmenterContract, geometry: Geometry) -> None:
        super().__init__()
        self._contract, self._ignored, self._turn_rows = contract, geometry.ignored, turn_rows(contract, geometry)
        self._size = self.op("Shape", PIXELS, end=2)

    def colour(self) -> str:
        return _as_image(self)

    def grey(self) -> str:
        """A model of one channel takes grey scans too, on a branch with no colour work."""
        if self._contract.channels == 3:
            return _luminance(self)
        grey, colour = GraphBuilder("grey/"), GraphBuilder("colour/")
        is_grey = self.op("Equal", self.op("Shape", PIXELS, start=2), ints(1))
        as_it_is, from_colour = grey.branch(_as_image(grey)), colour.branch(_luminance(colour))
        return self.op("If", is_grey, then_branch=as_it_is, else_branch=from_colour)

    def pad(self, image: str, mode: str, border_px: int = 0) -> str:
        """To a multiple of the stride, with `border_px` more on every side."""
        stride_px = self._contract.stride_px
        if self._turn_rows:
            image = join_ends(self, image, self._turn_rows, stride_px)
        padded_size = self.op("Mul", self._size_in(ints(stride_px)), ints(stride_px))
        after = self.op("Add", self.op("Sub", padded_size, self._size), ints(border_px))
        return self.op("Pad", image, self.join(ints(0, 0, border_px, border_px, 0, 0), after), mode=mode)

    def smooth(self, scores: str, step_px: int, kernel: Floats) -> str:
        """Blur a padded map, so that what is ignored neither scores nor lends its score to a neighbour."""
        if not self._ignored:
            return self._blur(scores, kernel)
        bands = [self._inside(band, scores, step_px) for band in self._ignored]
        ignored = functools.reduce(lambda first, second: self.op("Or", first, second), bands)
        blurred = self._blur(self.op("Where", ignored, floats(0), scores), kernel)
        return self.op("Where", ignored, floats(0), blurred)

    def crop(self, padded: str, step_px: int) -> str:
        """The part of a padded map that lies on the scan."""
        if self._turn_rows:
            padded = drop_joined(self, padded, self._turn_rows // step_px, axis=2)
        return self.op("Slice", padded, ints(0, 0), self._size_in(ints(step_px)), ints(2, 3))

    def finish(self, heat: str, marks: str, marks_side: int, *logits: str) -> onnx.ModelProto:
        """`heat` is a cropped map of cells. `marks` is a padded map of bools, with a channel for each pixel of a square
        of `marks_side`. If any of `logits` is not finite, the score is NaN.
        """
        packed = self._pack(marks, marks_side)
        if self._turn_rows:
            packed = drop_joined(self, packed, self._turn_rows, axis=0)
        packed = self.op("Slice", packed, ints(0, 0), self._size_in(ints(1, CELL_PX)))
        self.op("Cast", packed, to=TensorProto.UINT8, output=MASK)
        self.op("Squeeze", heat, ints(0, 1), output=HEAT)
        self._judge(logits)
        inputs = [
            helper.make_tensor_value_info(PIXELS, TensorProto.UINT8, ["lines", "width", "channels"]),
            helper.make_tensor_value_info(THRESHOLD, TensorProto.FLOAT, [1]),
        ]
        outputs = [
            helper.make_tensor_value_info(OK, TensorProto.BOOL, [1]),
            helper.make_tensor_value_info(SCORE, TensorProto.FLOAT, [1]),
            helper.make_tensor_value_info(MASK, TensorProto.UINT8, ["lines", "columns"]),
            helper.make_tensor_value_info(HEAT, TensorProto.FLOAT, ["rows", "columns"]),
        ]
        return make_model(self.graph(inputs, outputs))

    def _size_in(self, steps: Tensor) -> str:
        """The scan's rows and width in `steps`, rounded up."""
        return self.op("Div", self.op("Add", self._size, self.op("Sub", steps, ints(1))), steps)

    def _blur(self, image: str, kernel: Floats) -> str:
        # Repeating the border keeps a defect there as strong as one in the middle.
        radius = len(kernel) // 2
        image = self.op("Pad", image, ints(0, 0, radius, radius, 0, 0, radius, radius), mode="edge")
        return self.op("Conv", self.op("Conv", image, kernel.reshape(1, 1, -1, 1)), kernel.reshape(1, 1, 1, -1))

    def _inside(self, band: Band, padded: str, step_px: int) -> str:
        """True for each row or column of a padded map that lies wholly in the band. What straddles it is judged."""
        op, axis = self.op, "yx".index(band.axis)
        length, step = op("Gather", self._size, ints(axis)), ints(step_px)
        count = op("Gather", op("Shape", padded), np.array(2 + axis, np.int64))
        first = op("Mul", op("Range", np.array(0, np.int64), count, np.array(1, np.int64)), step)
        # Padding goes with the pixel next to it.
        first = op("Max", op("Sub", first, ints(0 if axis else self._turn_rows)), ints(0))
        beyond = op("Min", op("Add", first, step), length)

        def bound(value: int) -> Tensor:
            return op("Add", length, ints(value)) if value < 0 else ints(value)

        after_start = op("GreaterOrEqual", first, bound(band.start or 0))
        before_stop = op("LessOrEqual", beyond, length if band.stop is None else bound(band.stop))
        inside = op("And", after_start, before_stop)
        return inside if axis else op("Unsqueeze", inside, ints(1))

    def _pack(self, marks: str, side: int) -> str:
        """(1, side², rows, columns) bools to (rows × side, bytes) floats, as `np.packbits` along each row."""
        bit_values = 2.0 ** np.arange(7, -1, -1).reshape(8 // side, side)
        weights = np.einsum("or,kc->orck", np.eye(side), bit_values).reshape(side, side * side, 1, -1)
        bits = self.op("Cast", marks, to=TensorProto.FLOAT)
        packed = self.op("Conv", bits, floats(weights), strides=[1, 8 // side])
        return self.op("Flatten", self.op("Transpose", packed, perm=[0, 2, 1, 3]), axis=3)

    def _judge(self, logits: tuple[str, ...]) -> None:
        # Runtimes' maxima skip NaN, and a sigmoid turns -inf into a clean pixel. A sum keeps both.
        sums = [self.op("Abs", self.op("ReduceSum", one, keepdims=0)) for one in logits]
        total = functools.reduce(lambda first, second: self.op("Add", first, second), sums)
        peak = self.op("Reshape", self.op("ReduceMax", HEAT, keepdims=0), ints(1))
        self.op("Where", self.op("Less", total, floats(1e30)), peak, floats([np.nan]), output=SCORE)
        # Phrased so that neither NaN nor a buffer of zeros reads as a pass.
        self.op("LessOrEqual", SCORE, THRESHOLD, output=OK)


def _as_image(g: GraphBuilder) -> str:
    batch = g.op("Unsqueeze", g.op("Cast", PIXELS, to=TensorProto.FLOAT), ints(0))
    return g.op("Transpose", batch, perm=[0, 3, 1, 2])


def _luminance(g: GraphBuilder) -> str:
    return g.op("Round", g.op("Conv", _as_image(g), floats(LUMINANCE).reshape(1, 3, 1, 1)))
