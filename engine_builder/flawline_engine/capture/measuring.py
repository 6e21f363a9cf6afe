"""Measuring one scan as its rows arrive."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flawline.mask import Bools
from flawline.metadata import Geometry
from flawline.scan import Pixels
from flawline_engine.capture.columns import DeadColumns, find_dead_columns, find_dead_samples
from flawline_engine.capture.rows import SAMPLES, Figures, Rows, sample_rows, sampled
from flawline_engine.capture.texture import TILE_PX, Grid, Texture, measure_tiles


class Measured:
    """A whole scan's figures. Each is computed when it is first asked for."""

    def __init__(
        self, pixels: Pixels, geometry: Geometry, sample: Pixels, tiles: Figures, grid: Grid, columns: NDArray[np.intp]
    ) -> None:
        self._pixels, self._judged_columns = pixels, geometry.judged_along("x", pixels.shape[1])
        self.rows, self.width = Rows(sample), pixels.shape[1]
        self.columns = columns
        """Those from which the rows were sampled."""
        self.judged_rows: Bools = geometry.judged_along("y", len(pixels))
        tops = grid.pitch_rows * np.arange(len(tiles))
        judged = self.judged_rows[tops] & self.judged_rows[tops + TILE_PX - 1]
        kept = judged if judged.any() else ~judged
        self.is_whole = 2 * len(pixels) >= geometry.lines.typical
        """False for a short stretch of a web, whose means vary more than those of the training scans."""
        self.texture, self.grid = Texture(tiles[kept]), grid
        self.band_tops: NDArray[np.intp] = tops[kept]

    @cached_property
    def dead_columns(self) -> list[DeadColumns]:
        found = find_dead_columns(self._pixels, self._judged_columns)
        found += find_dead_samples(self.rows, sampled(self.columns), self._judged_columns)
        return [dead for dead in found if self.judged_rows[dead.rows.start : dead.rows.stop].any()]


class Measurer:
    """Each method takes all the rows so far. What reads the whole width is done here, and need not wait for the end."""

    def __init__(self, geometry: Geometry, most_rows: int, *, whole_width: bool = False) -> None:
        """`whole_width` samples ignored columns too, for a model whose exposure was learnt that way."""
        self._geometry, self._whole_width = geometry, whole_width
        self._sample = np.empty((most_rows, SAMPLES), np.uint8)
        self._tiles: list[Figures] = []
        self._grid: Grid | None = None
        self._rows = 0

    def extend(self, pixels: Pixels) -> Grid:
        grid = self._grid = self._grid or Grid(self._geometry, pixels.shape[1])
        if len(pixels) > self._rows:
            self._sample[self._rows : len(pixels)] = self.sample(pixels[self._rows :])
            self._rows = len(pixels)
        if (bands := sum(map(len, self._tiles))) < grid.bands_in(len(pixels)):
            self._tiles.append(measure_tiles(grid.cut(pixels, bands)))
        return grid

    def finish(self, pixels: Pixels) -> Measured:
        grid = self.extend(pixels)
        sample, tiles = self._sample[: len(pixels)], np.concatenate(self._tiles)
        return Measured(pixels, self._geometry, sample, tiles, grid, self._columns(pixels.shape[1]))

    def sample(self, pixels: Pixels) -> Pixels:
        """Of any rows. Any thread may call."""
        return sample_rows(pixels, self._columns(pixels.shape[1]))

    def _columns(self, width: int) -> NDArray[np.intp]:
        return np.arange(width) if self._whole_width else np.flatnonzero(self._geometry.judged_along("x", width))


def measure(pixels: Pixels, geometry: Geometry) -> Measured:
    return Measurer(geometry, len(pixels)).finish(pixels)
