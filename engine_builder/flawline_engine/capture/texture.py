"""How much fine and coarse detail a scan has, along and across, in a grid of small tiles.

Every figure is a logarithm. All but the noise are of ratios, so the lamp's brightness cancels.
"""

from enum import StrEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flawline.metadata import Geometry
from flawline.scan import Floats, Pixels
from flawline_engine.capture.rows import Figures, running_mean

TILE_PX = 32
_BANDS, _WIDEST_PITCH_ROWS = 26, 128
_FEWEST_ACROSS, _WIDEST_PITCH_PX = 8, 170
_NOISE_LEFT = 0.1
"""One tile tells its noise only roughly, so this share of a power is never taken out."""
_ROUNDING_POWER = 0.15
"""About what rounding to whole grey levels adds, so that a flat tile has a figure too."""


class Figure(StrEnum):
    """Along is the direction in which the part moves."""

    FOCUS_ALONG = "focus_along"
    FOCUS_ACROSS = "focus_across"
    """Waves of 4 to 8 px against those of 21 to 32 px."""
    COARSE_FOCUS_ALONG = "coarse_focus_along"
    COARSE_FOCUS_ACROSS = "coarse_focus_across"
    """Waves of 9 to 16 px against those. Sensor noise hides a blur less here."""
    CLEAR_FOCUS_ALONG = "clear_focus_along"
    CLEAR_FOCUS_ACROSS = "clear_focus_across"
    """The focus with the sensor's noise taken out, which would pass for detail."""
    CONTRAST = "contrast"
    """Waves of 9 to 32 px against the level."""
    DETAIL_ALONG = "detail_along"
    DETAIL_ACROSS = "detail_across"
    """Waves of 4 to 8 px against the level. An edge in a tile can only raise it."""
    ASPECT = "aspect"
    """Waves of 9 to 16 px along against those across."""
    GRAIN = "grain"
    """Waves of 2 to 4 px along against as fine a mix. Interpolating rows lowers it, and JPEG does not."""
    NOISE = "noise"
    """That mix alone, in grey levels. It is mostly the sensor's noise."""


PLACE = {figure: place for place, figure in enumerate(Figure)}
"""Of each figure, on the last axis of an array of them."""


class Region(StrEnum):
    """What a figure is averaged over. A band is one row of tiles."""

    SCAN = "scan"
    BANDS = "bands"
    BAND = "band"
    COLUMN = "column"
    SPOT = "spot"

    @property
    def bands(self) -> int | None:
        """None for all of them."""
        return {Region.BANDS: 4, Region.BAND: 1, Region.SPOT: 2}.get(self)

    @property
    def is_narrow(self) -> bool:
        """One tile wide, and not the whole width."""
        return self in (Region.COLUMN, Region.SPOT)


def _cosines() -> Floats:
    """The orthonormal DCT. Wave k is 2 * TILE_PX / k pixels long."""
    waves, pixels = np.ogrid[:TILE_PX, :TILE_PX]
    basis = np.cos(np.pi * (pixels + 0.5) * waves / TILE_PX)
    return np.asarray(basis / np.linalg.norm(basis, axis=1, keepdims=True), np.float32)


_WAVES = (0, 1), (0, 8), (2, 4), (4, 8), (8, 16), (16, 32)
_LEVEL, _SLOW, _COARSE, _MEDIUM, _FINE, _FINEST = range(len(_WAVES))
_OCTAVES = np.array([[(low <= k < high) / (high - low) for k in range(TILE_PX)] for low, high in _WAVES], np.float32)
"""Takes the mean over each range of _WAVES."""
_COSINES = _cosines()


def _along_and_across(matrix: Floats, tiles: Floats) -> Floats:
    """Applies `matrix` to both axes of each tile in (bands, rows, across, columns).

    A band at a time is enough work for BLAS to be quick, and too little for it to wake its threads.
    """
    bands, rows, across, columns = tiles.shape
    along = matrix @ tiles.reshape(bands, rows, across * columns)
    return (along.reshape(bands, -1, columns) @ matrix.T.copy()).reshape(bands, len(matrix), across, len(matrix))


def measure_tiles(tiles: Pixels) -> Figures:
    """(bands, across, TILE_PX, TILE_PX) to (bands, across, Figure)."""
    spectra = _along_and_across(_COSINES, tiles.swapaxes(1, 2).astype(np.float32, order="C"))
    # (waves along, waves across, bands, across)
    powers = _along_and_across(_OCTAVES, np.square(spectra, out=spectra)).transpose(1, 3, 0, 2)
    level = np.log(np.sqrt(powers[_LEVEL, _LEVEL]) / TILE_PX + 2)
    amplitudes = np.log(powers + _ROUNDING_POWER) / 2
    coarse_y, medium_y, fine_y, finest_y = amplitudes[_COARSE:, _SLOW]
    coarse_x, medium_x, fine_x = amplitudes[_SLOW, _COARSE:_FINEST]
    fine = powers[[_FINE, _SLOW], [_SLOW, _FINE]]
    clear_y, clear_x = np.log(np.maximum(fine - powers[_FINE, _FINEST], _NOISE_LEFT * fine) + _ROUNDING_POWER) / 2
    figures = {
        Figure.CLEAR_FOCUS_ALONG: clear_y - coarse_y,
        Figure.CLEAR_FOCUS_ACROSS: clear_x - coarse_x,
        Figure.FOCUS_ALONG: fine_y - coarse_y,
        Figure.FOCUS_ACROSS: fine_x - coarse_x,
        Figure.COARSE_FOCUS_ALONG: medium_y - coarse_y,
        Figure.COARSE_FOCUS_ACROSS: medium_x - coarse_x,
        Figure.CONTRAST: (coarse_y + medium_y + coarse_x + medium_x) / 4 - level,
        Figure.DETAIL_ALONG: fine_y - level,
        Figure.DETAIL_ACROSS: fine_x - level,
        Figure.NOISE: amplitudes[_FINE, _FINEST],
        Figure.ASPECT: medium_y - medium_x,
        Figure.GRAIN: finest_y - amplitudes[_FINE, _FINEST],
    }
    return np.stack([figures[figure] for figure in Figure], axis=-1, dtype=np.float64)


class Grid:
    """Where the tiles of a scan lie. They follow the model's usual size, so that all its scans are measured alike."""

    def __init__(self, geometry: Geometry, width: int) -> None:
        judged_columns = np.flatnonzero(geometry.judged_along("x", width))
        tiles_apart = round(geometry.lines.typical / _BANDS / TILE_PX)
        self.pitch_rows = min(max(tiles_apart, 1) * TILE_PX, _WIDEST_PITCH_ROWS)
        count = max(_FEWEST_ACROSS, geometry.width.typical // _WIDEST_PITCH_PX)
        middles = judged_columns[((np.arange(count) + 0.5) * len(judged_columns) / count).astype(int)]
        self.lefts = np.clip(middles - TILE_PX // 2, 0, width - TILE_PX)

    def bands_in(self, rows: int) -> int:
        return (rows - TILE_PX) // self.pitch_rows + 1

    def cut(self, pixels: Pixels, first_band: int) -> Pixels:
        """The tiles of the whole bands from this one on."""
        windows = sliding_window_view(pixels, (TILE_PX, TILE_PX))
        return windows[first_band * self.pitch_rows :: self.pitch_rows, self.lefts]


class Texture:
    def __init__(self, tiles: Figures) -> None:
        self.tiles = tiles
        """(bands, across, Figure)"""
        # Without the extreme tiles, because the part's edge can move into one.
        self.bands: Figures = np.sort(tiles, axis=1)[:, 1:-1].mean(axis=1, keepdims=True)
        """(bands, 1, Figure)"""
        self._means: dict[Region, Figures] = {}

    def over(self, region: Region) -> Figures:
        """(places along, places across, Figure)"""
        if region not in self._means:
            values = self.tiles if region.is_narrow else self.bands
            self._means[region] = running_mean(values, region.bands or len(values))
        return self._means[region]
