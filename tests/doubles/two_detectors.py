"""An architecture that neither the engine nor the server has heard of, and that differs in all that a file can state.

It has two networks, one of them in INT8 and in colour, and a stride of its own. Its weights are set by hand: one
network finds dark blots, and the other blue patches.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from flawline.contract import CELL_PX, NetworkInfo, SegmenterContract
from flawline.scan import LUMINANCE
from flawline_engine.graph.builder import floats, ints
from flawline_engine.graph.segmenter import SegmenterGraph, gaussian
from flawline_engine.graph.tensors import THRESHOLD
from flawline_training.segmenters.design import Design
from flawline_training.segmenters.reference import Reference
from flawline_training.tracing import load_weights, trace_on_grid

STRIDE_PX = 32
KERNEL = gaussian(0.3)
BLUE = floats([-1, 0, 1]).reshape(1, 3, 1, 1)
BLUE_GAIN, BLUE_BIAS = 0.4, -8


class TwoDetectors(Design):
    blur_px = 2.4

    def __init__(self, geometry, options):
        super().__init__(geometry, options)
        self.contract = SegmenterContract(
            channels=3,
            networks=(NetworkInfo("dark/", "float16"), NetworkInfo("blue/", "int8")),
            bf16_throughout=False,
            tolerance=0.03,
            tileable=all(band.axis == "x" for band in geometry.ignored),
            stride_px=STRIDE_PX,
            heat_reach_px=40,
            mask_reach_px=40,
            mask_spread_cells=0,
        )

    def fit(self, material, rng, start, progress):
        network = nn.Conv2d(1, 1, 40, CELL_PX, 16).requires_grad_(False)
        network.weight.fill_(20 / 40**2)[:, :, 16:24, 16:24] -= 20 / CELL_PX**2
        network.bias.fill_(-3)
        return network

    def export(self, network):
        g = SegmenterGraph(self.contract, self.geometry)
        grey = g.op("Log", g.op("Add", g.grey(), floats(1)))
        [dark] = g.inline(trace_on_grid(network, STRIDE_PX), g.pad(grey, "edge"), "dark/")

        step, zero = floats(2), np.array(0, np.int8)
        even = g.op("Mul", g.op("Floor", g.op("Div", g.colour(), step)), step)
        quantised = g.op("QuantizeLinear", g.pad(even, "edge"), step, zero, output="blue/quantised")
        colour = g.op("DequantizeLinear", quantised, step, zero, output="blue/colour")
        weights = floats(BLUE_GAIN * np.tile(BLUE, (1, 1, STRIDE_PX, STRIDE_PX)) / STRIDE_PX**2)
        blue = g.op("Conv", colour, weights, floats([BLUE_BIAS]), strides=[STRIDE_PX] * 2, output="blue/logits")
        nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        blue_cells = g.op("Resize", blue, "", floats([1, 1, 4, 4]), **nearest)

        scores = g.smooth(g.op("Sigmoid", g.op("Max", dark, blue_cells)), CELL_PX, KERNEL)
        marks = g.op("Greater", g.op("Tile", scores, ints(1, CELL_PX**2, 1, 1)), THRESHOLD)
        return g.finish(g.crop(scores, CELL_PX), marks, CELL_PX, dark, blue)

    def restore(self, stored):
        return load_weights(nn.Conv2d(1, 1, 40, CELL_PX, 16), stored, "dark/")

    @torch.no_grad()
    def run_in_torch(self, network, scan, threshold):
        steps = Reference(self.contract, self.geometry, *scan.shape[:2])
        colour = steps.pad(torch.tensor(scan).permute(2, 0, 1)[None].float(), "edge")
        grey = functional.conv2d(colour, torch.tensor(LUMINANCE).reshape(1, 3, 1, 1)).round()
        blueness = functional.avg_pool2d(functional.conv2d(colour // 2 * 2, torch.tensor(BLUE)), STRIDE_PX)
        blue = functional.interpolate(BLUE_GAIN * blueness + BLUE_BIAS, scale_factor=4)
        scores = steps.smooth(torch.maximum(network(grey.log1p()), blue).sigmoid(), CELL_PX, KERNEL)
        marks = functional.interpolate(scores, scale_factor=CELL_PX) > threshold
        return steps.crop(scores, CELL_PX)[0, 0].numpy(), steps.crop(marks, 1)[0, 0].numpy()
