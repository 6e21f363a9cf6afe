"""Learning from good scans what a usable one may measure."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from flawline.metadata import Capture, Exposure, Geometry, Looks
from flawline.scan import Pixels
from flawline_engine.capture.columns import KINDS
from flawline_engine.capture.measuring import Measured, measure
from flawline_engine.capture.rows import BLOCK_ROWS, Figures, run_lengths, running_mean
from flawline_engine.capture.texture import PLACE, Figure, Region
from flawline_engine.capture.texture_faults import look_distances, unbounded

Bounds = tuple[float | None, float | None]

_LEEWAY: dict[Region, dict[Figure, Bounds]] = {
    Region.SCAN: {
        Figure.FOCUS_ALONG: (0.45, 0.9),
        Figure.FOCUS_ACROSS: (0.4, 0.9),
        Figure.CLEAR_FOCUS_ALONG: (0.55, None),
        Figure.CLEAR_FOCUS_ACROSS: (0.55, None),
        Figure.COARSE_FOCUS_ALONG: (0.25, 0.6),
        Figure.COARSE_FOCUS_ACROSS: (0.22, 0.6),
        Figure.CONTRAST: (0.48, 0.7),
        Figure.ASPECT: (0.45, 0.45),
        Figure.GRAIN: (0.6, None),
        Figure.NOISE: (None, 0.9),
    },
    Region.BANDS: {
        Figure.FOCUS_ALONG: (0.6, None),
        Figure.FOCUS_ACROSS: (0.55, None),
        Figure.CONTRAST: (0.6, 1.0),
        Figure.ASPECT: (0.6, 0.7),
        Figure.GRAIN: (0.7, None),
    },
    Region.BAND: {Figure.DETAIL_ALONG: (0.65, None), Figure.DETAIL_ACROSS: (0.65, None)},
    Region.COLUMN: {Figure.DETAIL_ALONG: (0.8, None), Figure.DETAIL_ACROSS: (0.8, None)},
    Region.SPOT: {Figure.DETAIL_ALONG: (1.0, None), Figure.DETAIL_ACROSS: (1.0, None)},
}
"""How far below and above its usual value a figure may always go, however alike the good scans are."""
_SHADOW_LEEWAY = 0.7
_BEYOND, _SCAN_SPREADS, _PART_SPREADS, _FEW_SCANS = 0.05, 1.0, 2.5, 12
"""The margin beyond the good scans' extreme: fixed, and in units of their spread. A part of a scan has longer tails
than the whole, and few scans show less of the tails than many."""
_ONE_IN = 40
_MOST_LOOKS, _LOOK_MARGIN, _LEAST_LOOK_FACTOR = 512, 3, 1.25
_NOISE_GRAIN = -0.5
"""Sensor noise pulls the grain towards zero, so only a value well under that tells anything."""
_HARMLESS_NOISE = 2.8
"""In grey levels. So little is allowed however quiet the training scans were."""
_SLOWEST, _CLEAR_PACE, _FASTEST_STALL = 0.4, 0.25, 0.6
SPARE_ROWS, SPARE_COLUMNS = 2, 10


def learn_limits(scans: Iterable[Pixels], geometry: Geometry) -> tuple[Exposure, Capture]:
    """A model's own, from scans that are sound."""
    measured = [measure(scan, geometry) for scan in scans]
    return learn_exposure(measured), learn_capture(measured)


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
    repeats = sum(bool(run_lengths(scan.rows.lags).max() > SPARE_ROWS) for scan in scans) > doubted
    return Exposure(darkest, brightest, evenness, most_clipped, least_change, least_travel, levels, changes, repeats)


def learn_capture(scans: Sequence[Measured], doubted: int | None = None) -> Capture:
    """`doubted` is as for `learn_exposure`. Without it, these are a model's own limits, from scans that are sound.

    Even then, one scan in _ONE_IN is passed over for each limit of texture.
    """
    is_final, doubted = doubted is None, doubted or 0
    passed_over = len(scans) // _ONE_IN if is_final else doubted

    def most(counts: Sequence[int]) -> int:
        return 2 * int(sorted(counts)[-1 - doubted])

    whole = np.array([scan.texture.over(Region.SCAN)[0, 0] for scan in scans])
    usual = np.median(whole, axis=0)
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
            texture[f"{region}.{figure}"] = _telling(figure, low, high)
    shadows = np.array([scan.rows.shadows for scan in scans])
    middle = float(np.median(shadows))
    least_pace = sorted(float(scan.rows.pace.min()) for scan in scans)[doubted]
    widest = {
        kind: [max((len(d.columns) for d in scan.dead_columns if d.kind == kind), default=0) for scan in scans]
        for kind in KINDS
    }
    return Capture(
        texture=texture,
        looks=_learn_looks(whole) if is_final and len(scans) > 1 else None,
        shadows=(
            _lower_limit(shadows, middle - _SHADOW_LEEWAY, passed_over, _PART_SPREADS),
            -_lower_limit(-shadows, -middle - _SHADOW_LEEWAY, passed_over, _SCAN_SPREADS),
        ),
        usual_focus=focus_of(usual),
        slowest_pace=min(_SLOWEST * least_pace, _FASTEST_STALL) if least_pace > _CLEAR_PACE else None,
        most_lost_rows=most([int(run_lengths(scan.rows.lost & scan.judged_rows).max()) for scan in scans]),
        most_copied_rows=SPARE_ROWS
        + most([int(run_lengths(scan.rows.lags * scan.judged_rows).max()) for scan in scans]),
        most_dead_columns={kind: max(SPARE_COLUMNS, most(widths)) for kind, widths in widest.items()},
    )


def _learn_looks(whole: Figures) -> Looks:
    """The leeways are widened until each good scan is well within those of another."""
    whole = whole[:: math.ceil(len(whole) / _MOST_LOOKS)]
    # The limits of these two are not distances from any scan's.
    leeways = _LEEWAY[Region.SCAN] | dict.fromkeys((Figure.GRAIN, Figure.NOISE), (None, None))
    below, above = zip(*(leeways.get(figure, (None, None)) for figure in Figure), strict=True)
    distances = np.array([look_distances(figures, whole, unbounded(below), unbounded(above)) for figures in whole])
    np.fill_diagonal(distances, np.inf)
    factor = max(_LEAST_LOOK_FACTOR, _LOOK_MARGIN * float(distances.min(axis=1).max()))
    return Looks(
        tuple(map(tuple, whole.round(3).tolist())),
        *(tuple(leeway and round(factor * leeway, 3) for leeway in side) for side in (below, above)),
    )


def _lower_limit(lowest: Figures, at_most: float, passed_over: int, spreads: float) -> float:
    """`lowest` holds each good scan's lowest value."""
    trusted = np.sort(lowest)[passed_over : len(lowest) - passed_over]
    margin = _BEYOND + trusted.std() * (spreads + _FEW_SCANS / len(trusted) ** 0.75)
    return round(float(min(at_most, trusted[0] - margin)), 3)


def _telling(figure: Figure, low: float | None, high: float | None) -> Bounds:
    if figure is Figure.GRAIN and low is not None:
        return min(low, _NOISE_GRAIN), high
    if figure is Figure.NOISE and high is not None:
        return low, max(high, math.log(_HARMLESS_NOISE))
    return low, high


def focus_of(figures: Figures) -> tuple[float, float]:
    return float(figures[PLACE[Figure.FOCUS_ALONG]]), float(figures[PLACE[Figure.FOCUS_ACROSS]])
