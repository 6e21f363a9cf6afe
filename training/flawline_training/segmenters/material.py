"""What a recipe learns from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from flawline.errors import FlawlineError
from flawline.metadata import Extent, Geometry
from flawline.scan import Pixels
from flawline_training.data.dataset import Labelled, Scan
from flawline_training.segmenters.options import SegmenterOptions


@dataclass(frozen=True)
class Material:
    good: Sequence[Pixels]
    """Grey."""
    defective: Sequence[Labelled]
    geometry: Geometry
    min_defect_px: float


def geometry_of(scans: Sequence[Scan], options: SegmenterOptions) -> Geometry:
    lines, width = (Extent.around([scan.pixels.shape[axis] for scan in scans]) for axis in (0, 1))
    geometry = Geometry(width, lines, options.full_turn, options.px_per_mm, options.ignored)
    for band in options.ignored:
        if replace(geometry, ignored=(band,)).judged(lines.typical, width.typical).all():
            raise FlawlineError(f"the band {band} covers nothing of a {width.typical}×{lines.typical} px scan")
    if not geometry.judged(lines.min, width.min).any():
        raise FlawlineError("the ignored bands cover the whole scan, so every part would pass")
    return geometry
