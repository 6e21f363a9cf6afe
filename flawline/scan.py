"""Scans in memory, and the strips of lines in which they travel."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from flawline.errors import Cause, PartError

Pixels = NDArray[np.uint8]
"""(lines, width) for grey, or (lines, width, 3) in RGB order."""

Floats = NDArray[np.float32]

LUMINANCE = (0.2126, 0.7152, 0.0722)
MAX_PIXELS = 64_000_000
CYCLE_S = 0.5
TARGET_S = 0.153
DEFAULT_ADDRESS = "127.0.0.1:50051"


class PixelFormat(StrEnum):
    """The GenICam formats that a strip may have."""

    MONO8 = "Mono8"
    RGB8 = "RGB8"
    BGR8 = "BGR8"

    @property
    def channels(self) -> int:
        return 1 if self is PixelFormat.MONO8 else 3


@dataclass(frozen=True)
class Strip:
    """Consecutive lines of one scan. `pixels` keeps the channel order of `pixel_format`."""

    first_line: int
    pixel_format: PixelFormat
    pixels: Pixels


def check_pixels(pixels: object) -> Pixels:
    """Return `pixels` if it is a scan or a strip. Nothing is converted: that would be a guess."""
    if not isinstance(pixels, np.ndarray):
        came = type(pixels).__name__
    elif pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)):
        came = f"{pixels.dtype} of shape {pixels.shape}"
    else:
        return pixels
    raise PartError(
        Cause.MALFORMED_SCAN,
        f"expected a uint8 array of shape (lines, width) or (lines, width, 3), got {came}",
    )


def to_grey(pixels: Pixels) -> Pixels:
    """Luminance for work outside the graph, such as cutting training windows."""
    if pixels.ndim == 2:
        return pixels
    return np.asarray(np.rint(pixels @ np.array(LUMINANCE, np.float32)), np.uint8)


def fingerprint(pixels: Pixels) -> str:
    """The same for the same picture, whatever file it was saved in."""
    return hashlib.sha256(np.ascontiguousarray(to_grey(pixels))).hexdigest()[:16]


def to_rgb(pixels: Pixels) -> Pixels:
    """A fresh (lines, width, 3) array with the same luminance."""
    return np.stack([pixels] * 3, axis=2) if pixels.ndim == 2 else pixels.copy()
