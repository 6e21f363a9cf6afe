"""How many bits of a 16-bit file a camera used. The file does not say, but its values rule most answers out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from flawline.errors import Cause, FlawlineError, PartError
from flawline.scan import RawPixels

DIM_BITS = 2
"""With so many bits unused, a file is under a quarter of white. One scan may be that dim, but not all of them."""
UNUSABLE_BITS = 4
"""With so many, it stays under 16 of 255 grey levels."""
_CAMERA_DEPTHS = 10, 12, 14, 16
_ODD_ROWS = 2
"""A hot pixel, or the frame counter that some cameras write into a row, says nothing about the depth."""
_STRAY_SHARE = 0.2


@dataclass(frozen=True)
class RangeUsed:
    """How much of its range one 16-bit file uses."""

    path: Path
    highest: int
    peak: int
    """The highest value outside a few odd rows."""
    is_plain_grey: bool

    @classmethod
    def of(cls, path: Path, pixels: RawPixels) -> Self:
        """Of a file with colour or alpha, `pixels` holds only the high bytes."""
        top_rows = np.sort(pixels.reshape(len(pixels), -1).max(axis=1))[-1 - _ODD_ROWS :]
        highest, peak = int(top_rows[-1]), int(top_rows[0])
        if pixels.dtype != np.uint8:
            return cls(path, highest, peak, is_plain_grey=True)
        # The high bytes may have been rounded up.
        return cls(path, 256 * highest, max(0, 256 * peak - 1), is_plain_grey=False)

    @property
    def is_full_range(self) -> bool:
        """No camera with fewer than 16 bits gives such values."""
        return _least_depth(self.peak) == 16

    def unused_bits(self, bits: int) -> int:
        return bits - self.peak.bit_length()

    def plausible_bits(self, stated: int | None, too_many_unused: int) -> int:
        """As `fitting_bits`, if the file is also bright enough for that depth."""
        bits = self.fitting_bits(stated)
        if self.unused_bits(bits) >= too_many_unused:
            raise PartError(
                Cause.IMPLAUSIBLE_SCAN,
                f"{self.path} is too dark for {bits} bits, with values up to {self.peak}: "
                f"check the light, or {self.advice}",
            )
        return bits

    def fitting_bits(self, stated: int | None) -> int:
        """The depth that was stated or that the file proves, if all of its values fit."""
        bits = stated or (16 if self.is_full_range else None)
        if bits is None:
            raise self._unreadable(
                "it has 16 bits a pixel, of which a camera may use 10, 12, 14 or all, "
                f"and values up to {self.peak}: state that with --bits"
            )
        if bits < 16 and not self.is_plain_grey:
            raise self._unreadable(f"it has {bits} bits in 16 with colour or alpha: save it as plain grey")
        if self.highest >> bits:
            advice = self.advice if self.peak >> bits else "switch off any data that the camera writes into the image"
            raise self._unreadable(f"a pixel has the value {self.highest}, which does not fit {bits} bits: {advice}")
        return bits

    @property
    def advice(self) -> str:
        if not self.is_plain_grey:
            return "save it as plain grey and state its --bits"
        if self.peak < 256:
            return "save 8-bit files in place of --bits if the camera has only 8"
        return f"give --bits {_least_depth(self.peak)} if that is the camera's depth"

    def _unreadable(self, reason: str) -> PartError:
        return PartError(Cause.UNREADABLE_FILE, f"cannot read {self.path}: {reason}")


def _least_depth(value: int) -> int:
    return next(depth for depth in _CAMERA_DEPTHS if value < 2**depth)


def shared_depth(files: Sequence[RangeUsed], stated: int | None) -> int | None:
    """One file that uses the whole range speaks for the dimmer ones beside it. A few black ones prove nothing."""
    if not files:
        return stated
    brightest = max(files, key=lambda file: file.peak)
    bits = brightest.fitting_bits(stated)
    for file in files:
        file.fitting_bits(bits)
    if brightest.unused_bits(bits) >= DIM_BITS:
        raise FlawlineError(
            f"every 16-bit file is too dark for {bits} bits. The brightest, {brightest.path}, "
            f"has values up to {brightest.peak}: raise the exposure, or {brightest.advice}"
        )
    dark = [file for file in files if file.unused_bits(bits) >= UNUSABLE_BITS]
    if len(dark) > max(1, _STRAY_SHARE * len(files)):
        least_dark = max(dark, key=lambda file: file.peak)
        raise FlawlineError(
            f"{len(dark)} of {len(files)} 16-bit files are black, or have fewer than the others' {bits} bits. "
            f"{least_dark.path} has values up to {least_dark.peak}, and {brightest.path} up to {brightest.peak}: "
            "remove the black ones, and save all with the same --bits"
        )
    return bits
