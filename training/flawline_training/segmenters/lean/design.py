"""The lean architecture, as training sees it."""

import numpy as np
import onnx
import torch
from torch.nn import functional

from flawline.contract import CELL_PX
from flawline.mask import Bools
from flawline.metadata import Geometry
from flawline.scan import Floats, Pixels
from flawline_training.schedule import Progress, Schedule
from flawline_training.segmenters.design import Design
from flawline_training.segmenters.lean import graph, recipe
from flawline_training.segmenters.lean.network import Lean
from flawline_training.segmenters.material import Material
from flawline_training.segmenters.options import SegmenterOptions
from flawline_training.segmenters.reference import Reference
from flawline_training.tracing import load_weights, trace_on_grid

_SECONDS = 255
"""The default schedule is cut short on a slow machine, so that the whole command stays within five minutes."""


class LeanDesign(Design[Lean]):
    def __init__(self, geometry: Geometry, options: SegmenterOptions) -> None:
        super().__init__(geometry, options)
        # The network has learnt to let small marks pass, and more blur would hide hairlines.
        self.blur_px = min(0.3 * options.min_defect_px, 3)
        self.contract = graph.contract_of(geometry, self.blur_px)

    def fit(self, material: Material, rng: np.random.Generator, start: Lean | None, progress: Progress) -> Lean:
        usual = Schedule(_SECONDS, recipe.STEPS, progress)
        return recipe.train_lean(material, Schedule.chosen(self.options.minutes, self.options.steps, usual), rng, start)

    def export(self, network: Lean) -> onnx.ModelProto:
        traced = trace_on_grid(network.folded(), graph.STRIDE_PX, graph.BORDER_PX)
        return graph.assemble(traced, self.geometry, self.blur_px)

    def restore(self, stored: onnx.ModelProto) -> Lean:
        return load_weights(Lean().folded(), stored, graph.NETWORK)

    @torch.no_grad()
    def run_in_torch(self, network: Lean, scan: Pixels, threshold: float) -> tuple[Floats, Bools]:
        steps = Reference(self.contract, self.geometry, *scan.shape)
        image = Lean.normalise(torch.tensor(scan).float())[None, None]
        cell_logits, pixel_logits = network.eval()(steps.pad(image, "edge", graph.BORDER_PX))
        scores = (cell_logits / graph.SCORE_TEMPERATURE).sigmoid()
        scores = steps.smooth(scores, CELL_PX, graph.blur_kernel(self.blur_px))
        nearby = functional.max_pool2d(scores, 2 * graph.NEARBY_CELLS + 1, stride=1, padding=graph.NEARBY_CELLS)
        is_near = functional.interpolate(nearby, scale_factor=CELL_PX) > threshold
        marks = is_near & (functional.pixel_shuffle(pixel_logits, graph.OUTLINE_PX) > 0)
        return steps.crop(scores, CELL_PX)[0, 0].numpy(), steps.crop(marks, 1)[0, 0].numpy()
