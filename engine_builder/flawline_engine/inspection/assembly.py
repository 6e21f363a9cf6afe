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
        self.lines = 0

    def accept(self, strip: Strip) -> None:
        count, width = strip.pixels.shape[:2]
        if strip.first_line != self.lines:
            what = "missing" if strip.first_line > self.lines else "repeated"
            message = f"expected a strip from line {self.lines}, got one from line {strip.first_line}"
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
        self.lines += count


class Assembly:
    """One scan as it arrives, in grey. It never holds more than the largest scan that the model admits."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry, self._order = geometry, StripOrder(geometry)
        self._buffer: Pixels | None = None
        self.scan: Pixels = np.zeros((0, 0), np.uint8)
        """The lines so far. They never change, so another thread may read them while more arrive."""

    def add(self, strip: Strip) -> None:
        self._order.accept(strip)
        lines, most = self._order.lines, self._geometry.lines.max
        if lines > most:
            raise self._geometry.refusal(f"over {most} lines long", "mark each scan's last strip")
        if len(strip.pixels):
            if self._buffer is None:
                self._buffer = np.empty((most, strip.pixels.shape[1]), np.uint8)
            self._buffer[strip.first_line : lines] = strip.grey()
            self.scan = self._buffer[:lines]
