"""What an architecture must provide. docs/development.md says how to add one."""

from abc import ABC, abstractmethod

import numpy as np
import onnx
from torch import nn

from flawline.contract import SegmenterContract
from flawline.mask import Bools
from flawline.metadata import Geometry
from flawline.scan import Floats, Pixels
from flawline_training.schedule import Progress
from flawline_training.segmenters.material import Material
from flawline_training.segmenters.options import SegmenterOptions


class Design[N: nn.Module](ABC):
    """One architecture, for scans of one geometry and one tolerance."""

    contract: SegmenterContract
    """All that an engine is told about the graph."""
    blur_px: float
    """The σ with which the graph smooths its scores."""

    def __init__(self, geometry: Geometry, options: SegmenterOptions) -> None:
        self.geometry, self.options = geometry, options

    @abstractmethod
    def fit(self, material: Material, rng: np.random.Generator, start: N | None, progress: Progress) -> N: ...

    @abstractmethod
    def export(self, network: N) -> onnx.ModelProto:
        """The whole graph, from pixels to the verdict."""

    @abstractmethod
    def restore(self, stored: onnx.ModelProto) -> N:
        """The network in a graph that `export` made, to be trained further."""

    @abstractmethod
    def run_in_torch(self, network: N, scan: Pixels, threshold: float) -> tuple[Floats, Bools]:
        """The heat map and the mask, computed without the graph or any of its code, to check it against."""
