"""Scans in memory, and the strips of lines in which they travel."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flawline.errors import Cause, PartError

Pixels = NDArray[np.uint8]
"""(lines, width) for grey, or (lines, width, 3) in RGB order."""

RawPixels = NDArray[Any]
"""The same, or grey as uint16. Grey may also be (lines, width, 1), as camera libraries return it."""

Floats = NDArray[np.float32]

LUMINANCE = (0.2126, 0.7152, 0.0722)
MAX_PIXELS = 64_000_000
CYCLE_S = 0.5
TARGET_S = 0.153
DEFAULT_ADDRESS = "127.0.0.1:50051"


class PixelFormat(StrEnum):
    """The GenICam formats that a strip may have."""

    MONO8 = "Mono8"
    MONO10 = "Mono10"
    MONO12 = "Mono12"
    MONO16 = "Mono16"
    RGB8 = "RGB8"
    BGR8 = "BGR8"

    @property
    def channels(self) -> int:
        return 1 if self.startswith("Mono") else 3

    @property
    def bits(self) -> int:
        return int(self.removeprefix("Mono")) if self.channels == 1 else 8


@dataclass(frozen=True)
class Strip:
    """Consecutive lines of one scan. `pixels` has the channel order and depth of `pixel_format`."""

    first_line: int
    pixel_format: PixelFormat
    pixels: RawPixels

    def __post_init__(self) -> None:
        object.__setattr__(self, "pixels", _without_lone_channel(self.pixels))

    def grey(self) -> Pixels:
        if self.pixel_format.bits > 8:
            return to_8_bits(self.pixels, self.pixel_format.bits)
        return to_grey(self.pixels, bgr=self.pixel_format is PixelFormat.BGR8)

    def rgb(self) -> Pixels:
        if self.pixel_format.channels == 1:
            message = f"the scan is {self.pixel_format}, but the model needs colour: send RGB8 or BGR8"
            raise PartError(Cause.MALFORMED_SCAN, message)
        return self.pixels[:, :, ::-1] if self.pixel_format is PixelFormat.BGR8 else self.pixels


def format_of(pixels: object, *, bgr: bool = False, bits: int | None = None) -> PixelFormat:
    """Refuses any other array than a scan or a strip. Converting it would be a guess."""
    came = type(pixels).__name__
    if isinstance(pixels, np.ndarray):
        came = f"{pixels.dtype} of shape {pixels.shape}"
        is_grey = _without_lone_channel(pixels).ndim == 2
        if pixels.dtype == np.uint8 and is_grey:
            return PixelFormat.MONO8
        if pixels.dtype == np.uint8 and pixels.shape[2:] == (3,):
            return PixelFormat.BGR8 if bgr else PixelFormat.RGB8
        if pixels.dtype.str[1:] == "u2" and is_grey:
            if bits in (10, 12, 16):
                return PixelFormat(f"Mono{bits}")
            came += f" with bits={bits}: state 10, 12 or 16"
    expected = "uint8 of shape (lines, width), (lines, width, 1) or (lines, width, 3)"
    raise PartError(Cause.MALFORMED_SCAN, f"expected {expected}, got {came}")


def _without_lone_channel(pixels: RawPixels) -> RawPixels:
    return pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels


def to_8_bits(pixels: RawPixels, bits: int) -> Pixels:
    if (highest := int(pixels.max(initial=0))) >> bits:
        raise PartError(Cause.MALFORMED_SCAN, f"a pixel has the value {highest}, which does not fit {bits} bits")
    return np.right_shift(pixels, bits - 8, out=np.empty(pixels.shape, np.uint8), casting="unsafe")


def to_grey(pixels: Pixels, *, bgr: bool = False) -> Pixels:
    """The luminance that a model file computes. Done as strips arrive, it costs nothing after the last line."""
    if (pixels := _without_lone_channel(pixels)).ndim == 2:
        return pixels
    import cv2  # A client that sends its pixels as they are starts without it.

    # Only for three outputs does OpenCV have vector code, which is thrice as fast as computing one.
    weights = np.array([LUMINANCE[:: -1 if bgr else 1]] * 3, np.float32)
    return np.asarray(cv2.extractChannel(cv2.transform(pixels, weights), 0), np.uint8)


def fingerprint(pixels: Pixels) -> str:
    """The same for the same picture, whatever file it was saved in."""
    return hashlib.sha256(np.ascontiguousarray(to_grey(pixels)).data).hexdigest()[:16]


def to_rgb(pixels: Pixels) -> Pixels:
    """A fresh (lines, width, 3) array with the same luminance."""
    pixels = _without_lone_channel(pixels)
    return np.stack([pixels] * 3, axis=2) if pixels.ndim == 2 else pixels.copy()


def with_channels(pixels: Pixels, channels: int) -> Pixels:
    return to_grey(pixels) if channels == 1 else to_rgb(pixels)
