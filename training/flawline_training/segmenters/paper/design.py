"""The paper's architecture, as training sees it."""

import numpy as np
import onnx
import torch
from torch.nn import functional

from flawline.contract import CELL_PX
from flawline.mask import Bools
from flawline.metadata import Geometry
from flawline.scan import Floats, Pixels
from flawline_engine.graph.segmenter import gaussian
from flawline_training.schedule import Progress, Schedule
from flawline_training.segmenters.design import Design
from flawline_training.segmenters.material import Material
from flawline_training.segmenters.options import SegmenterOptions
from flawline_training.segmenters.paper import graph, recipe
from flawline_training.segmenters.paper.network import Paper
from flawline_training.segmenters.reference import Reference
from flawline_training.tracing import load_weights, trace_on_grid


class PaperDesign(Design[Paper]):
    def __init__(self, geometry: Geometry, options: SegmenterOptions) -> None:
        super().__init__(geometry, options)
        # The blur is what lets small marks pass.
        self.blur_px = options.min_defect_px / 5
        self.contract = graph.contract_of(self.blur_px)

    def fit(self, material: Material, rng: np.random.Generator, start: Paper | None, progress: Progress) -> Paper:
        seconds = self.options.minutes and 60 * self.options.minutes
        return recipe.train_paper(material, Schedule(seconds, self.options.steps or recipe.STEPS, progress), rng, start)

    def export(self, network: Paper) -> onnx.ModelProto:
        return graph.assemble(trace_on_grid(network, graph.STRIDE_PX), self.geometry, self.blur_px)

    def restore(self, stored: onnx.ModelProto) -> Paper:
        return load_weights(Paper(), stored, graph.NETWORK)

    @torch.no_grad()
    def run_in_torch(self, network: Paper, scan: Pixels, threshold: float) -> tuple[Floats, Bools]:
        steps = Reference(self.contract, self.geometry, *scan.shape)
        image = Paper.normalise(torch.tensor(scan).float())[None, None]
        logits = network.eval()(steps.pad(image, "reflect"))
        scores = steps.crop(steps.smooth(logits.sigmoid(), 1, gaussian(self.blur_px)), 1)[0]
        return functional.max_pool2d(scores, CELL_PX, ceil_mode=True)[0].numpy(), (scores[0] > threshold).numpy()
