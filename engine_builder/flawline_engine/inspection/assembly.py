"""Putting strips together, and noticing when they do not add up."""

import numpy as np

from flawline.errors import Cause, PartError
from flawline.metadata import Geometry
from flawline.scan import PixelFormat, Pixels, Strip


class StripOrder:
    """Follows the strips of one scan or web."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._layout: tuple[int, PixelFormat] | None = None
        self.rows = 0

    def accept(self, strip: Strip) -> None:
        count, width = strip.pixels.shape[:2]
        if strip.first_line != self.rows:
            what = "missing" if strip.first_line > self.rows else "repeated"
            message = f"expected a strip from line {self.rows}, got one from line {strip.first_line}"
            raise PartError(Cause.INCOMPLETE_SCAN, f"lines are {what}: {message}")
        if not count:
            return
        geometry, layout = self._geometry, (width, strip.pixel_format)
        self._layout = self._layout or layout
        if layout != self._layout:
            came, expected = (f"{px} px of {pixel_format}" for px, pixel_format in (layout, self._layout))
            raise PartError(Cause.MALFORMED_SCAN, f"a strip has {came}, but the scan began with {expected}")
        if not geometry.width.admits(width):
            advice = "it may be turned by 90°" if geometry.lines.admits(width) else "check the camera's width"
            raise geometry.refusal(f"{width} px wide", advice)
        self.rows += count


class RowBuffer:
    """Up to `most_rows` of one scan or web. Until `drop`, rows never change, so other threads may read meanwhile."""

    def __init__(self, most_rows: int, channels: int) -> None:
        self._grey = _Plane(most_rows)
        self._colour = _Plane(most_rows) if channels == 3 else None

    def __len__(self) -> int:
        return len(self.grey)

    @property
    def grey(self) -> Pixels:
        return self._grey.rows

    @property
    def pixels(self) -> Pixels:
        """As the model looks at them."""
        return (self._colour or self._grey).rows

    def append(self, strip: Strip) -> None:
        if self._colour:
            self._colour.append(strip.rgb())
        self._grey.append(strip.grey())

    def drop(self, rows: int) -> None:
        """From the start."""
        for plane in filter(None, (self._grey, self._colour)):
            plane.drop(rows)


class _Plane:
    def __init__(self, most_rows: int) -> None:
        self._most_rows = most_rows
        self._buffer: Pixels | None = None
        self.rows: Pixels = np.zeros((0, 0), np.uint8)

    def append(self, rows: Pixels) -> None:
        if len(self.rows):
            self._place(len(self.rows), rows)
        else:
            # A scan that comes in one piece needs no buffer. Runtimes would copy an array of any other kind.
            self.rows = np.require(rows, requirements=["C_CONTIGUOUS", "WRITEABLE"])

    def drop(self, count: int) -> None:
        if count:
            self._place(0, self.rows[count:])

    def _place(self, start: int, rows: Pixels) -> None:
        if self._buffer is None:
            self._buffer = np.empty((self._most_rows, *rows.shape[1:]), np.uint8)
            self._buffer[:start] = self.rows[:start]
        self._buffer[start : start + len(rows)] = rows
        self.rows = self._buffer[: start + len(rows)]
