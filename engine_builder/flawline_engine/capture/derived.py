"""Limits for a model file that has none for texture, and may have learnt its exposure from a black frame."""

import math
from dataclasses import replace

import numpy as np

from flawline.metadata import Capture, Exposure, Extent, Geometry, Metadata
from flawline_engine.capture.checks import CLEAR_TRAVEL
from flawline_engine.capture.columns import BRIEFLY_STUCK, STUCK
from flawline_engine.capture.limits import SPARE_COLUMNS, SPARE_ROWS, Bounds, focus_of, learn_exposure
from flawline_engine.capture.measuring import measure
from flawline_engine.capture.texture import PLACE, Figure, Region

_PATCH_LEEWAY: dict[Figure, Bounds] = {
    Figure.FOCUS_ALONG: (0.95, None),
    Figure.FOCUS_ACROSS: (1.0, None),
    Figure.CONTRAST: (0.62, 1.6),
}
"""Round the figures of one patch, which stands for its surface only roughly."""
_PATCH_SPREAD = 5
_SLOWEST_PACE, _BARE_CHANGE = 0.18, 0.3


def limits_of(metadata: Metadata) -> tuple[Exposure, Capture]:
    """A file with no capture limits gets what its exposure and its patch of one training scan can tell."""
    if metadata.capture:
        return metadata.exposure, metadata.capture
    side = math.isqrt(len(metadata.known_answer.good_patch))
    extent = Extent(side, side, side)
    pixels = np.frombuffer(metadata.known_answer.good_patch, np.uint8).reshape(side, side)
    patch, exposure = measure(pixels, Geometry(extent, extent)), metadata.exposure
    figures, change = patch.texture.over(Region.SCAN)[0, 0], float(patch.rows.change.mean())
    # One patch can speak for the rest only where the plainest stretch of any training scan was much like it.
    is_typical = exposure.least_change * _PATCH_SPREAD > change > exposure.least_change / _PATCH_SPREAD
    is_typical &= exposure.darkest > exposure.brightest / 2
    texture = dict[str, Bounds]()
    for figure, (below, above) in _PATCH_LEEWAY.items() if is_typical else ():
        usual = float(figures[PLACE[figure]])
        texture[f"{Region.SCAN}.{figure}"] = below and usual - below, above and usual + above
    if _learnt_from_a_blank(exposure):
        exposure = tightened(exposure, learn_exposure([patch]))
    lines, width = metadata.geometry.lines.max, metadata.geometry.width.max
    # Good scans may have had blank rows, or columns of background or glare, unless the exposure rules that out.
    has_bare_rows = exposure.least_change < _BARE_CHANGE
    has_bare_zones = min(exposure.zone_changes) < exposure.least_change / 2
    most_stuck = dict.fromkeys((STUCK, BRIEFLY_STUCK), max(SPARE_COLUMNS, width // 20))
    return exposure, Capture(
        texture=texture,
        looks=None,
        shadows=None,
        usual_focus=focus_of(figures) if is_typical else None,
        slowest_pace=_SLOWEST_PACE if exposure.least_travel > CLEAR_TRAVEL else None,
        most_lost_rows=lines if has_bare_rows or exposure.least_evenness < 0.1 else 0,
        most_copied_rows=lines if exposure.repeats else lines // 2 if has_bare_rows else SPARE_ROWS,
        most_dead_columns={} if has_bare_zones else most_stuck,
    )


def tightened(exposure: Exposure, sound: Exposure) -> Exposure:
    """Undoes what a bad training scan did: no figure stays far laxer than those of scans that are known to be sound."""

    def floor(learnt: float, known: float) -> float:
        return max(learnt, known / 2)

    return replace(
        exposure,
        darkest=floor(exposure.darkest, sound.darkest),
        brightest=min(exposure.brightest, 2 * sound.brightest),
        least_evenness=floor(exposure.least_evenness, sound.least_evenness),
        most_clipped=min(exposure.most_clipped, (1 + sound.most_clipped) / 2),
        least_change=floor(exposure.least_change, sound.least_change),
        least_travel=floor(exposure.least_travel, sound.least_travel * 1.5) if sound.least_travel > 0 else 0,
    )


def _learnt_from_a_blank(exposure: Exposure) -> bool:
    """Dark rows before a part do not count: they make a scan uneven, and are shorter than a zone."""
    was_all_dark = exposure.darkest < exposure.brightest / 10 and exposure.least_evenness > 0.5
    return was_all_dark or max(exposure.zone_changes) == 0
