"""Image files in and out."""

import itertools
import logging
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from flawline.depth import DIM_BITS, UNUSABLE_BITS, Usage, shared_depth
from flawline.errors import Cause, FlawlineError, PartError
from flawline.scan import MAX_PIXELS, Pixels, RawPixels, to_8_bits

T = TypeVar("T")
_SUFFIXES = ".png", ".bmp", ".tif", ".tiff", ".jpg", ".jpeg", ".pgm", ".ppm", ".pbm", ".pnm"
_FORMATS = ("PNG", "BMP", "TIFF", "JPEG", "PPM")
_AHEAD = 4
_log = logging.getLogger(__name__)

# Our own limit is lower than Pillow's, and is reported as an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Alpha is dropped on purpose.
warnings.filterwarnings("ignore", "Palette images with Transparency")


def find_images(folder: Path) -> list[Path]:
    """The image files at any depth below `folder`, in order of name. What is hidden is left out.

    Links to folders are followed after all real folders, so a folder is read once, and under its own name if it can be.
    """
    root, seen, found = Path(os.path.realpath(folder)), set[Path](), list[Path]()
    waiting = deque([folder])
    while waiting:
        current = waiting.popleft()
        if (real := Path(os.path.realpath(current))) in seen:
            continue
        seen.add(real)
        for path in _entries(current):
            if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises for a link into a locked folder
                found += [path] if is_image_name(path.name) else []
            elif not path.is_symlink():
                waiting.appendleft(path)
            # A link that leads upwards would bring in the folder's neighbours, such as the defects beside good/.
            elif (target := path.resolve()) not in (*real.parents, *root.parents) and target not in seen:
                waiting.append(path)
    return sorted(found)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except PermissionError as error:
        _log.warning("Passing over the folder %s: %s", folder, error.strerror)
    except (FileNotFoundError, NotADirectoryError):
        pass
    return []


def check_new_folder(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise FlawlineError(f"{folder} is not empty: choose a new folder, so that no image is overwritten")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES) and not name.startswith(".")


@contextmanager
def open_image(path: Path) -> Iterator[ImageFile.ImageFile]:
    """One picture of a sane size. Any fault, also one that the block raises as a ValueError, names the file."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has {image.width}×{image.height} px, over the limit of {MAX_PIXELS:,}")
            if (pages := getattr(image, "n_frames", 1)) > 1:
                raise ValueError(f"it holds {pages} pages: save one scan in each file")
            yield image
    except UnidentifiedImageError as error:
        advice = "it is damaged, or no common kind of PNG, BMP, TIFF, JPEG or PGM: save it as plain grey or RGB"
        raise PartError(Cause.UNREADABLE_FILE, f"cannot read {path}: {advice}") from error
    # Pillow's decoders report damage with any of these.
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise PartError(Cause.UNREADABLE_FILE, f"cannot read {path}: {reason}") from error


def read_scan(path: Path, bits: int | None = None, *, too_many_unused: int = UNUSABLE_BITS) -> Pixels:
    """Grey stays grey, and everything else becomes RGB. `bits` is how many of a 16-bit file's bits are used.

    A file whose brightest pixel leaves `too_many_unused` of those bits empty is refused as an implausible scan.
    """
    with open_image(path) as image:
        known = _known_bits(image)
        pixels = _decode(image)
    bits = known or Usage.of(path, pixels).depth(bits, too_many_unused)
    return pixels if pixels.dtype == np.uint8 else to_8_bits(pixels, bits)


def _decode(image: ImageFile.ImageFile) -> RawPixels:
    """Pillow keeps only the high byte of 16-bit colour, and says nothing."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        return np.asarray(image)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _known_bits(image: ImageFile.ImageFile) -> int | None:
    """Of the pixels as Pillow gives them. None for a 16-bit file, which does not say how many a camera used."""
    tags, layout = getattr(image, "tag_v2", {}), image.tile[0].args
    stored = max(tags.get(ExifTags.Base.BitsPerSample, [16 if ";16B" in str(layout) else 8]))
    if image.format == "PPM" and isinstance(layout, tuple) and isinstance(white := layout[-1], int):
        # Pillow scales by the white level that the file names. Only 65535 tells nothing.
        if white < 65535 and image.mode != "F":
            return 16
        stored = 16
    if image.mode == "F" or stored > 16 or tags.get(ExifTags.Base.SampleFormat, [1])[0] != 1:
        raise ValueError("its pixels are signed, fractional or wider than 16 bits: save it with 8 or 16 bits")
    if stored < 16:
        return int(stored)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        raise ValueError("it has 16 bits with zero as white: save it with zero as black")
    return None


def settle_bits(paths: Sequence[Path], stated: int | None) -> int | None:
    """The one depth of a data set's 16-bit files. One that their values contradict is refused."""
    return shared_depth(list(_usages(paths)), stated)


def read_ahead(paths: Sequence[Path], bits: int | None = None) -> Iterator[Future[Pixels]]:
    """`read_scan` for each path, a few files ahead of the caller: decoding takes longer than inspecting."""
    return _ahead(lambda path: read_scan(path, bits), paths)


def read_each(paths: Sequence[Path], stated: int | None, remembered: int | None) -> Iterator[Future[Pixels]]:
    """For files that each get their own answer, so that a wrong depth is each file's own error."""
    if remembered and stated in (None, remembered):
        return read_ahead(paths, remembered)
    if stated is None:
        return read_ahead(paths, 16 if any(usage.is_full_range for usage in _usages(paths)) else None)
    # No training bears this depth out, so one of the files must.
    borne_out = any(usage.unused_bits(stated) < DIM_BITS for usage in _usages(paths))
    too_many_unused = UNUSABLE_BITS if borne_out else DIM_BITS
    return _ahead(lambda path: read_scan(path, stated, too_many_unused=too_many_unused), paths)


def _usages(paths: Sequence[Path]) -> Iterator[Usage]:
    """Of the 16-bit files. No other is decoded."""
    # A pipe can be read only once.
    files = filter(os.path.isfile, paths)
    return filter(None, (reading.result() for reading in _ahead(_usage, files)))


def _usage(path: Path) -> Usage | None:
    # The fault is reported when the file's turn comes.
    with suppress(PartError), open_image(path) as image:
        if _known_bits(image) is None:
            return Usage.of(path, _decode(image))
    return None


def _ahead(read: Callable[[Path], T], paths: Iterable[Path]) -> Iterator[Future[T]]:
    with ThreadPoolExecutor(_AHEAD) as pool:
        readings = (pool.submit(read, path) for path in paths)
        waiting = deque(itertools.islice(readings, _AHEAD))
        while waiting:
            waiting.extend(itertools.islice(readings, 1))
            yield waiting.popleft()


def write_image(path: Path, pixels: Pixels) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1, quality=90)
