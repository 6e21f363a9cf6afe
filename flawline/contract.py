"""What a model file tells an engine about its graph. An engine needs nothing else to run it."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

CELL_PX = 8
"""The heat map has one score for each square of this size: one byte of the mask wide."""

Distance = Annotated[int, Meta(ge=0, le=2048)]


@dataclass(frozen=True)
class NetworkInfo:
    """One learnt part of a graph."""

    prefix: Annotated[str, Meta(pattern="./$")]
    """The names of its weights, and of its nodes' outputs, begin with this."""
    precision: Literal["float32", "float16", "int8"]
    """`float16` may be run in FP16 or bf16. The others run as they are written, `int8` with its own quantisation."""
    cpu_rewrites: tuple[str, ...] = ()
    """The rewrites for speed that leave its results as they are."""


@dataclass(frozen=True)
class Contract:
    channels: Literal[1, 3]
    """1 if the graph looks at luminance alone, and 3 if it needs colour."""
    networks: tuple[NetworkInfo, ...]
    bf16_throughout: bool
    """Whether a CPU may run the ops round the networks in bf16 too, which is too coarse for sums over a scan."""
    tolerance: Annotated[float, Meta(gt=0, le=0.1)]
    """How far the known answer's score may differ between backends and precisions."""


@dataclass(frozen=True)
class SegmenterContract(Contract):
    tileable: bool
    """Whether a stretch of rows can be judged apart from the rest. Not if statistics or rows' numbers count."""
    stride_px: Annotated[int, Meta(gt=0, le=1024, multiple_of=CELL_PX)]
    """Moving a scan by a multiple of this many rows moves its result, and changes nothing else."""
    heat_reach_px: Distance
    mask_reach_px: Distance
    """No row further away than this changes a cell of the heat map, or a pixel of the mask."""
    mask_spread_cells: Annotated[int, Meta(ge=0, le=32)]
    """The mask has no mark further than this from a cell that is over the threshold."""

    def in_strides(self, rows: int) -> int:
        """Rounded up to a multiple of the stride."""
        return rows + -rows % self.stride_px


@dataclass(frozen=True)
class ClassifierContract(Contract):
    patch_px: Annotated[int, Meta(gt=0, le=1024)]
    """The side to which a patch is scaled."""
