"""From figures of texture that are beyond their limits to what went wrong, and where."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from flawline.mask import Bools
from flawline.metadata import Capture
from flawline_engine.capture.measuring import Measured
from flawline_engine.capture.rows import Figures
from flawline_engine.capture.texture import PLACE, TILE_PX, Figure, Region

BLURRED = "blurred: check the focus, and that the lens is clean"
_SMEARED_ALONG = "blurred or stretched along the motion: check for a slipping part, the exposure time and the focus"
_SMEARED_ACROSS = "blurred across the motion: check the focus, and for vibration"
_FOGGY = "low in contrast: check for fog, or for mist or dirt on the lens"
NOISY = "far noisier than the training scans: check the camera's gain and the lamp, and that the right part is there"
_FAINT = "short of detail: check the focus, and for dirt on the lens, glare or a slipping part"
_FOREIGN = "unlike the training scans: check that a part is there, and that it is of this model's type"
_LONG_ROWS = 1024
_MOST = 0.75
"""A fault that spans this share of the rows or columns is the whole scan's."""


@dataclass(frozen=True)
class TextureFault:
    problem: str
    rows: Bools
    columns: range | None = None

    @property
    def is_the_cameras(self) -> bool:
        """No defect blurs or dulls a whole scan, though one can streak a short scan or make any look foreign."""
        streaked = self.problem in (_SMEARED_ALONG, _SMEARED_ACROSS) and len(self.rows) >= _LONG_ROWS
        return (streaked or self.problem in (BLURRED, _FOGGY)) and self.columns is None and bool(self.rows.all())


class TextureLimits:
    """A model's, as arrays with a place for each figure."""

    def __init__(self, capture: Capture) -> None:
        self._ranges = []
        for region in Region:
            low, high = zip(
                *(capture.texture.get(f"{region}.{figure}", (None, None)) for figure in Figure), strict=True
            )
            self._ranges.append((region, unbounded(low, -np.inf), unbounded(high)))
        looks, self.shadows = capture.looks, capture.shadows
        self._looks = (np.array(looks.figures), unbounded(looks.below), unbounded(looks.above)) if looks else None

    def ranges_for(self, scan: Measured) -> Iterator[tuple[Region, Figures, Figures]]:
        """Each with the lowest and the highest values. The last is round the training scan that is most like this."""
        yield from self._ranges
        if self._looks:
            looks, below, above = self._looks
            nearest = looks[look_distances(scan.texture.over(Region.SCAN)[0, 0], looks, below, above).argmin()]
            yield Region.SCAN, nearest - below, nearest + above


def unbounded(bounds: Sequence[float | None], missing: float = np.inf) -> Figures:
    return np.array([missing if bound is None else bound for bound in bounds])


def look_distances(figures: Figures, looks: Figures, below: Figures, above: Figures) -> Figures:
    """From each of `looks`. Over 1 is beyond it."""
    return np.asarray(np.maximum((looks - figures) / below, (figures - looks) / above).max(axis=1), np.float64)


def texture_faults(scan: Measured, limits: TextureLimits) -> Iterator[TextureFault]:
    for region, low, high in limits.ranges_for(scan):
        if region.bands is None and not scan.is_whole:
            continue
        figures = scan.texture.over(region)
        if (figures < low).any() or (figures > high).any():
            beyond = _excess(figures, low, high)
            worst = figures.reshape(-1, len(Figure))[beyond.argmax()]
            yield TextureFault(_problem(worst, low, high), *_place(scan, region, beyond > 0, low, high))
    if (shadows := limits.shadows) and scan.is_whole and not shadows[0] <= scan.rows.shadows <= shadows[1]:
        lifted = scan.rows.shadows > shadows[1]
        problem = (
            f"without its usual dark areas, so it is foggy or {_FOREIGN}" if lifted else f"partly dark, {_FOREIGN}"
        )
        yield TextureFault(problem, np.ones_like(scan.judged_rows))


def _excess(figures: Figures, low: Figures, high: Figures) -> Figures:
    """Above zero where any figure is beyond a limit."""
    return np.asarray(np.maximum(low - figures, figures - high).max(axis=-1), np.float64)


def _problem(figures: Figures, low: Figures, high: Figures) -> str:
    under = {figure for figure in Figure if figures[PLACE[figure]] < low[PLACE[figure]]}
    over = {figure for figure in Figure if figures[PLACE[figure]] > high[PLACE[figure]]}
    along = under & {Figure.FOCUS_ALONG, Figure.CLEAR_FOCUS_ALONG, Figure.COARSE_FOCUS_ALONG}
    across = under & {Figure.FOCUS_ACROSS, Figure.CLEAR_FOCUS_ACROSS, Figure.COARSE_FOCUS_ACROSS}
    # No fault of the camera raises the contrast.
    if Figure.CONTRAST in over:
        return _FOREIGN
    if along and across:
        return BLURRED
    if Figure.NOISE in over and not (along or across or Figure.CONTRAST in under):
        return NOISY
    if over - {Figure.ASPECT, Figure.NOISE} and Figure.CONTRAST not in under:
        return _FOREIGN
    if along:
        return _SMEARED_ALONG
    if across:
        return _SMEARED_ACROSS
    if Figure.CONTRAST in under:
        return _FOGGY
    if under & {Figure.ASPECT, Figure.GRAIN}:
        return _SMEARED_ALONG
    return _FAINT if under else _FOREIGN


def _place(scan: Measured, region: Region, wrong: Bools, low: Figures, high: Figures) -> tuple[Bools, range | None]:
    """`wrong` is (places along, places across). Their tiles that are themselves beyond the limits give the place."""
    tops, lefts, tiles = scan.band_tops, scan.grid.lefts, scan.texture.tiles
    starts, bands_each = np.flatnonzero(wrong.any(axis=1)), len(tops) - len(wrong) + 1
    bands = np.arange(starts[0], starts[-1] + bands_each)
    if region.is_narrow:
        across = np.flatnonzero(wrong.any(axis=0))
        by_band = tiles[bands][:, across].mean(axis=1)
    else:
        by_band = scan.texture.bands[bands, 0]
    excess = _excess(by_band, low, high)
    bands = bands[excess >= min(excess.max(), 0)]

    rows = np.ones_like(scan.judged_rows)
    if bands[-1] - bands[0] + 1 < _MOST * len(tops):
        # A band also speaks for the rows on each side, up to the next band.
        rows[: tops[bands[0] - 1] + TILE_PX if bands[0] else 0] = False
        rows[tops[bands[-1] + 1] if bands[-1] + 1 < len(tops) else len(rows) :] = False
    if not region.is_narrow:
        excess = _excess(tiles[bands].mean(axis=0), low, high)
        across = np.flatnonzero(excess >= min(excess.max(), 0))
    if across[-1] - across[0] + 1 >= _MOST * len(lefts):
        return rows, None
    reach = scan.width // len(lefts) // 2
    left, right = lefts[across[[0, -1]]] + TILE_PX // 2
    return rows, range(max(left - reach, 0), min(right + reach, scan.width))
