"""Which pixels a mask file marks, whatever tool saved it."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from flawline.errors import FlawlineError
from flawline.images import open_image
from flawline.mask import Bools
from flawline.scan import Pixels
from flawline_training.data.mask_edges import NOISE, marks_in
from flawline_training.data.provenance import is_generated

Colour = tuple[float, float, float]
_BLACK = 0.0, 0.0, 0.0
_CLASS_NUMBERS = 32
"""Values that differ by less are numbers of classes, and not shades."""
_PLAIN_SHARE = 0.75
"""A colour with this much of the area, and of the border, is plainly the background."""
_NEARLY_ALL = 0.9
_CONSULTED = 20


@dataclass(frozen=True)
class Drawing:
    """The content of a mask file."""

    path: Path
    levels: NDArray[Any]
    """(lines, width, channels), from 0 to 255. Of marks on a transparent layer, only their alpha."""
    is_lossy: bool
    is_alpha: bool

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_image(path) as image:
            is_lossy = "jpeg" in f"{image.format} {image.info.get('compression')}".lower()
            ImageOps.exif_transpose(image, in_place=True)
            levels, is_alpha = _levels(image)
        return cls(path, levels, is_lossy, is_alpha)

    @property
    def is_flat(self) -> bool:
        """A camera's noise leaves few neighbours equal. A mask's noise, if it has any, lies on black."""
        sample = self.levels[:: 1 + len(self.levels) // 256]
        equal = (sample[:, 1:] == sample[:, :-1]).all(axis=2)
        return bool(equal.sum() >= equal.size / 2 or (sample.max(axis=2) <= NOISE).mean() >= _PLAIN_SHARE)

    @cached_property
    def span(self) -> float:
        """The widest of any channel."""
        return max(float(channel.max()) - float(channel.min()) for channel in np.moveaxis(self.levels, 2, 0))

    @property
    def is_one_colour(self) -> bool:
        return not self.span

    @property
    def holds_numbers(self) -> bool:
        return self.span < _CLASS_NUMBERS

    @cached_property
    def main_colour(self) -> Colour:
        red, green, blue = np.broadcast_to(np.median(self._sample, axis=0), 3).tolist()
        return red, green, blue

    @property
    def plain_background(self) -> Colour | None:
        """None where the marks are so large that they could as well be the background."""
        is_plain = not self.is_one_colour and min(self.shares(self.main_colour)) >= _PLAIN_SHARE
        return self.main_colour if is_plain else None

    @property
    def sure_background(self) -> Colour | None:
        """Black, or a colour that goes all the way round. Any other could be a defect that fills most of the scan."""
        plain = self.plain_background
        return plain if plain and (self.is_like(plain, _BLACK) or self.shares(plain)[1] == 1) else None

    @property
    def likely_background(self) -> Colour | None:
        """For want of other masks to compare with."""
        area, border = self.shares(self.main_colour)
        if self.plain_background and area >= _NEARLY_ALL:
            return self.main_colour
        if not any(black := self.shares(_BLACK)):
            return self.main_colour if min(area, border) > 0.5 else None
        return _BLACK if self.holds_numbers or self.is_alpha or black[1] >= 0.5 else None

    def shares(self, colour: Colour) -> tuple[float, float]:
        """How much of the area has this colour, and how much of the border."""
        levels = self.levels
        border = np.concatenate([levels[0], levels[-1], levels[:, 0], levels[:, -1]])
        area, edge = (np.abs(part - colour).max(axis=1) <= self._tolerance for part in (self._sample, border))
        return float(area.mean()), float(edge.mean())

    def is_like(self, colour: Colour, other: Colour) -> bool:
        return bool(np.abs(np.subtract(colour, other)).max() <= self._tolerance)

    def marks(self, background: Colour) -> Bools:
        distance = np.zeros(self.levels.shape[:2], np.float32)
        for channel, level in zip(np.moveaxis(self.levels, 2, 0), background, strict=False):
            np.maximum(distance, np.abs(channel - np.float32(level)), out=distance)
        if not self.holds_numbers:
            return marks_in(distance, is_lossy=self.is_lossy)
        if self.is_lossy and not self.is_one_colour:
            raise FlawlineError(f"{self.path} has marks so faint that JPEG has blurred them away: save it as PNG")
        # A blank JPEG may be a shade off its neighbours' background.
        return distance > (NOISE if self.is_lossy else 0)

    @property
    def _tolerance(self) -> float:
        return 0 if self.holds_numbers else NOISE

    @cached_property
    def _sample(self) -> NDArray[np.float32]:
        """(pixels, channels)"""
        step = 1 + max(self.levels.shape) // 512
        return self.levels[::step, ::step].reshape(-1, self.levels.shape[2]).astype(np.float32)


def _levels(image: Image.Image) -> tuple[NDArray[Any], bool]:
    if image.mode.startswith(("I", "F")):
        values = np.atleast_3d(np.asarray(image)).astype(np.float32)
        if not np.isfinite(values).all():
            raise ValueError("some of its pixels are not numbers")
        highest = float(np.abs(values).max())
        is_cover = image.mode == "F" and 0 < highest <= 1
        return values * (255 / highest if highest > 255 or is_cover else 1), False
    if image.mode in ("1", "L"):
        return np.atleast_3d(np.asarray(image.convert("L"))), False
    rgba = np.asarray(image.convert("RGBA"))
    colours, alpha = rgba[:, :, :3], rgba[:, :, 3:]
    if alpha.min() < alpha.max():
        opaque = alpha[:, :, 0] == 255
        if opaque.mean() > 0.5 and is_drawing(colours[opaque].max(axis=1)[None]):
            raise ValueError("it has both marks and transparent places: save it without transparency")
        return alpha, True
    if image.mode == "P" and (colours == colours[0, 0]).all() and np.ptp(numbers := np.asarray(image)):
        # The classes have their numbers, and the palette was never filled in.
        return np.atleast_3d(numbers), False
    return colours, False


def _has_marks_in_16_bit_colour(drawing: Drawing) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, in which class numbers are all zero. OpenCV keeps both."""
    if drawing.is_lossy or drawing.levels.shape[2] == 1:
        return False
    stored = cv2.imdecode(np.fromfile(drawing.path, np.uint8), cv2.IMREAD_UNCHANGED)
    return stored is not None and stored.dtype == np.uint16 and bool((stored != stored[0, 0]).any())


class MaskFiles:
    """The masks of one data set. Those with small marks show which colour is the background of all."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    def read(self, path: Path) -> Bools:
        drawing = Drawing.read(path)
        if not drawing.is_flat:
            raise FlawlineError(f"{path} is a picture, and not a mask: draw the defect on a plain background")
        if drawing.is_one_colour and _has_marks_in_16_bit_colour(drawing):
            raise FlawlineError(
                f"{path} is 16-bit colour, with marks so faint that they vanish when it is read with 8 bits: "
                "save it as grey, or as 8-bit colour"
            )
        return drawing.marks(self._background(drawing))

    def _background(self, drawing: Drawing) -> Colour:
        if is_generated(drawing.path):
            return _BLACK
        if drawing.is_one_colour:
            # Either nothing is marked, or everything.
            return self._usual_background or _BLACK
        if background := drawing.sure_background or self._doubtful_background(drawing):
            return background
        raise FlawlineError(
            f"{drawing.path} does not show which of its colours is the defect: "
            "draw it on the same background as the other masks, and leave some of that all round it"
        )

    def _doubtful_background(self, drawing: Drawing) -> Colour | None:
        usual, plain = self._usual_background, drawing.plain_background
        if not usual or not any(drawing.shares(usual)):
            return drawing.likely_background
        return usual if not plain or drawing.is_like(plain, usual) else None

    @cached_property
    def _usual_background(self) -> Colour | None:
        """The one that most of the masks are sure to have."""
        votes = Counter[Colour]()
        for path in self._paths[:: 1 + len(self._paths) // _CONSULTED]:
            # A damaged file is named when its own scan needs it.
            with suppress(FlawlineError):
                if (drawing := Drawing.read(path)).is_flat and (colour := drawing.sure_background):
                    votes[colour] += 1
        return next((colour for colour, count in votes.items() if count > votes.total() / 2), None)


def is_drawing(grey: Pixels) -> bool:
    """Whether what was taken for a scan has a few plain shades, which no camera gives."""
    shades = np.count_nonzero(cv2.calcHist([np.ascontiguousarray(grey)], [0], None, [256], [0, 256]))
    return bool(1 < shades <= 4 and (grey[:, 1:] == grey[:, :-1]).mean() > 0.9)


def unknown_mask(path: Path) -> FlawlineError:
    return FlawlineError(
        f"{path} looks like a mask, but neither its name nor its folder says so: "
        "name it NAME_mask.png after its scan, or its folder masks/"
    )
