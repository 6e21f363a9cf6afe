"""Learning from good scans what a usable one may measure."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from flawline.metadata import Capture, Exposure, Extent, Geometry, Metadata
from flawline_engine.capture.checks import CLEAR_TRAVEL
from flawline_engine.capture.columns import BRIEFLY_STUCK, KINDS, STUCK
from flawline_engine.capture.rows import BLOCK_ROWS, Figures, run_lengths, running_mean
from flawline_engine.capture.survey import Measured, measure
from flawline_engine.capture.texture import PLACE, Figure, Region

Bounds = tuple[float | None, float | None]

_LEEWAY: dict[Region, dict[Figure, Bounds]] = {
    Region.SCAN: {
        Figure.FOCUS_ALONG: (0.45, 0.9),
        Figure.FOCUS_ACROSS: (0.4, 0.9),
        Figure.COARSE_FOCUS_ALONG: (0.25, 0.6),
        Figure.COARSE_FOCUS_ACROSS: (0.22, 0.6),
        Figure.CONTRAST: (0.48, 0.7),
        Figure.ASPECT: (0.45, 0.45),
        Figure.GRAIN: (0.6, None),
    },
    Region.BANDS: {
        Figure.FOCUS_ALONG: (0.6, None),
        Figure.FOCUS_ACROSS: (0.55, None),
        Figure.CONTRAST: (0.6, 1.0),
        Figure.ASPECT: (0.6, 0.7),
        Figure.GRAIN: (0.7, None),
    },
    Region.BAND: {Figure.DETAIL_ALONG: (0.9, None), Figure.DETAIL_ACROSS: (0.9, None)},
    Region.COLUMN: {Figure.DETAIL_ALONG: (0.8, None), Figure.DETAIL_ACROSS: (0.8, None)},
    Region.SPOT: {Figure.DETAIL_ALONG: (1.0, None), Figure.DETAIL_ACROSS: (1.0, None)},
}
"""How far below and above its usual value a figure may always go, however alike the good scans are."""
_SHADOW_LEEWAY = 0.7
_BEYOND, _SCAN_SPREADS, _PART_SPREADS, _FEW_SCANS = 0.05, 1.0, 2.5, 12
"""The margin beyond the good scans' extreme: fixed, and in units of their spread. A part of a scan has longer tails
than the whole, and few scans show less of the tails than many."""
_ONE_IN = 40
_NOISE_GRAIN = -0.5
"""Sensor noise pulls the grain towards zero, so only a value well under that tells anything."""
_SLOWEST, _CLEAR_PACE, _FASTEST_STALL = 0.4, 0.25, 0.6
_JUMP_MARGIN, _PLAIN_JUMP = 1.3, 1.6
_SPARE_ROWS, _SPARE_COLUMNS = 2, 10
_PATCH_LEEWAY: dict[Figure, Bounds] = {
    Figure.FOCUS_ALONG: (0.95, None),
    Figure.FOCUS_ACROSS: (1.0, None),
    Figure.CONTRAST: (0.62, 1.6),
}
"""Round the figures of one patch, which stands for its surface only roughly."""
_PATCH_SPREAD = 3


def learn_exposure(scans: Sequence[Measured], doubted: int = 0) -> Exposure:
    """`doubted` is how many of the most extreme scans are passed over, for each figure."""
    lowest, highest, zones = [], [], []
    for rows in (scan.rows for scan in scans):
        level, clipped, change = (running_mean(row, BLOCK_ROWS) for row in (rows.level, rows.clipped, rows.change))
        lowest.append([level.min(), level.min() / (level.max() + 1e-6), change.min(), rows.travel.min()])
        highest.append([level.max(), clipped.max()])
        zones.append([figure.min(axis=0) for figure in rows.zones])
    darkest, evenness, least_change, least_travel = np.sort(lowest, axis=0)[doubted].tolist()
    brightest, most_clipped = np.sort(highest, axis=0)[-1 - doubted].tolist()
    levels, changes = map(tuple, np.sort(zones, axis=0)[doubted].tolist())
    repeats = sum(bool(run_lengths(scan.rows.lags).max() > _SPARE_ROWS) for scan in scans) > doubted
    return Exposure(darkest, brightest, evenness, most_clipped, least_change, least_travel, levels, changes, repeats)


def learn_capture(scans: Sequence[Measured], doubted: int | None = None) -> Capture:
    """`doubted` is as for `learn_exposure`. By default it is none of a few scans, and for textures one in _ONE_IN."""
    passed_over, doubted = len(scans) // _ONE_IN if doubted is None else doubted, doubted or 0

    def most(counts: Sequence[int]) -> int:
        return 2 * int(sorted(counts)[-1 - doubted])

    usual = np.median([scan.texture.over(Region.SCAN)[0, 0] for scan in scans], axis=0)
    texture = dict[str, Bounds]()
    for region, leeways in _LEEWAY.items():
        measured = [scan.texture.over(region) for scan in scans]
        spreads = _SCAN_SPREADS if region is Region.SCAN else _PART_SPREADS
        lowest = np.array([values.min(axis=(0, 1)) for values in measured])
        highest = np.array([values.max(axis=(0, 1)) for values in measured])
        for figure, (below, above) in leeways.items():
            at = PLACE[figure]
            low = None if below is None else _lower_limit(lowest[:, at], usual[at] - below, passed_over, spreads)
            high = None if above is None else -_lower_limit(-highest[:, at], -usual[at] - above, passed_over, spreads)
            texture[f"{region}.{figure}"] = _sound(figure, low), high
    shadows = np.array([scan.rows.shadows for scan in scans])
    middle = float(np.median(shadows))
    least_pace = sorted(float(scan.rows.pace.min()) for scan in scans)[doubted]
    jumps = sorted(float(scan.rows.jump[scan.judged_rows].max()) for scan in scans)
    widest = {
        kind: [max((len(d.columns) for d in scan.dead_columns if d.kind == kind), default=0) for scan in scans]
        for kind in KINDS
    }
    return Capture(
        texture=texture,
        shadows=(
            _lower_limit(shadows, middle - _SHADOW_LEEWAY, passed_over, _PART_SPREADS),
            -_lower_limit(-shadows, -middle - _SHADOW_LEEWAY, passed_over, _PART_SPREADS),
        ),
        usual_focus=_focus_of(usual),
        slowest_pace=min(_SLOWEST * least_pace, _FASTEST_STALL) if least_pace > _CLEAR_PACE else None,
        sharpest_jump=max(_JUMP_MARGIN * jumps[-1 - doubted], _PLAIN_JUMP),
        most_lost_rows=most([run_lengths(scan.rows.lost & scan.judged_rows).max() for scan in scans]),
        most_copied_rows=_SPARE_ROWS + most([run_lengths(scan.rows.lags * scan.judged_rows).max() for scan in scans]),
        most_dead_columns={kind: _SPARE_COLUMNS + most(widths) for kind, widths in widest.items()},
    )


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
    has_bare_rows, has_bare_zones = exposure.least_change < 0.3, min(exposure.zone_changes) < exposure.least_change / 2
    return exposure, Capture(
        texture=texture,
        shadows=None,
        usual_focus=_focus_of(figures),
        slowest_pace=_SLOWEST * 0.45 if exposure.least_travel > CLEAR_TRAVEL else None,
        sharpest_jump=None,
        most_lost_rows=lines if has_bare_rows or exposure.least_evenness < 0.1 else 0,
        most_copied_rows=lines if exposure.repeats else lines // 2 if has_bare_rows else _SPARE_ROWS,
        most_dead_columns={}
        if has_bare_zones
        else dict.fromkeys((STUCK, BRIEFLY_STUCK), max(_SPARE_COLUMNS, width // 20)),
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


def _lower_limit(lowest: Figures, at_most: float, passed_over: int, spreads: float) -> float:
    """`lowest` holds each good scan's lowest value."""
    trusted = np.sort(lowest)[passed_over : len(lowest) - passed_over]
    margin = _BEYOND + trusted.std() * (spreads + _FEW_SCANS / len(trusted) ** 0.75)
    return round(float(min(at_most, trusted[0] - margin)), 3)


def _sound(figure: Figure, low: float | None) -> float | None:
    return min(low, _NOISE_GRAIN) if figure is Figure.GRAIN and low is not None else low


def _focus_of(figures: Figures) -> tuple[float, float]:
    return float(figures[PLACE[Figure.FOCUS_ALONG]]), float(figures[PLACE[Figure.FOCUS_ACROSS]])
