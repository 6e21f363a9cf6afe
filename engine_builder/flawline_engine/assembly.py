"""Putting strips together into a scan, and noticing when they do not add up."""

import cv2
import numpy as np

from flawline.errors import Cause, PartError
from flawline.metadata import Geometry
from flawline.scan import PixelFormat, Pixels, Strip


class Assembly:
    """One scan as it arrives. It never holds more than the largest scan that the model admits."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._layout: tuple[int, PixelFormat] | None = None
        self._buffer: Pixels | None = None
        self.lines = 0

    def add(self, strip: Strip) -> None:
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
        if self.lines + count > geometry.lines.max:
            raise geometry.refusal(f"over {geometry.lines.max} lines long", "mark each scan's last strip")
        if self._buffer is None:
            self._buffer = np.empty((geometry.lines.max, *strip.pixels.shape[1:]), np.uint8)
        target = self._buffer[self.lines : self.lines + count]
        if strip.pixel_format is PixelFormat.BGR8:
            cv2.cvtColor(strip.pixels, cv2.COLOR_BGR2RGB, target)
        else:
            target[:] = strip.pixels
        self.lines += count

    def scan(self) -> Pixels:
        if self._buffer is None:
            raise PartError(Cause.MALFORMED_SCAN, "the scan has no pixels")
        return self._buffer[: self.lines]
