"""Image files in and out."""

import itertools
import logging
import os
import re
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from flawline.depth import DIM_BITS, UNUSABLE_BITS, RangeUsed, shared_depth
from flawline.errors import Cause, FlawlineError, PartError
from flawline.scan import MAX_PIXELS, Pixels, RawPixels, to_8_bits

_SUFFIXES = ".png", ".bmp", ".tif", ".tiff", ".jpg", ".jpeg", ".pgm", ".ppm", ".pbm", ".pnm"
_FORMATS = ("PNG", "BMP", "TIFF", "JPEG", "PPM")
_FILES_AHEAD = 4
_PNG_SIGNATURE_BYTES, _PNG_CHECKSUM_BYTES = 8, 4
_PNM_COMMENT = re.compile(rb"#[^\r\n]*[\r\n]?")
_PNM_HEADER = re.compile(rb"(\S+\s+){3}\S+\s")
"""Kind, width, height and white level."""
_UNSUPPORTED_PIXELS = "its pixels are signed, fractional or wider than 16 bits: save it with 8 or 16 bits"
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
            if not path.is_dir():
                if is_image_name(path.name):
                    found.append(path)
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
    except FileNotFoundError, NotADirectoryError:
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
        # Given a path, Pillow maps the file, and a camera that then overwrites it kills the process with SIGBUS.
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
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
    bits = known or RangeUsed.of(path, pixels).plausible_bits(bits, too_many_unused)
    return pixels if pixels.dtype == np.uint8 else to_8_bits(pixels, bits)


def _decode(image: ImageFile.ImageFile) -> RawPixels:
    """Pillow keeps only the high byte of 16-bit colour, and says nothing."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        return np.asarray(image)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _known_bits(image: ImageFile.ImageFile) -> int | None:
    """Of the pixels as Pillow gives them. None for a 16-bit file, which does not say how many a camera used.

    Call it before decoding, which closes the file. Pillow gives 16-bit colour the same mode as 8-bit colour, and does
    not pass on a PNG's depth or a PNM's white level, so those two are read from the header.
    """
    if image.mode == "F":
        raise ValueError(_UNSUPPORTED_PIXELS)
    if isinstance(image, TiffImageFile):
        return _tiff_bits(image)
    assert image.fp
    if image.format == "PNG" and _png_depth(image.fp) == 16:
        return None
    if image.format == "PPM" and image.mode not in ("1", "L"):
        # Pillow scales by the white level that the file names. Only 65535 tells nothing.
        return None if _pnm_white_level(image.fp) == 65535 else 16
    return 8


def _tiff_bits(image: TiffImageFile) -> int | None:
    tags = image.tag_v2
    stored: int = max(tags.get(ExifTags.Base.BitsPerSample, [8]))
    is_unsigned = tags.get(ExifTags.Base.SampleFormat, [1])[0] == 1
    if stored > 16 or not is_unsigned:
        raise ValueError(_UNSUPPORTED_PIXELS)
    if stored < 16:
        return stored
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        raise ValueError("it has 16 bits with zero as white: save it with zero as black")
    return None


def _png_depth(file: IO[bytes]) -> int:
    """A chunk starts with its length and its name. IHDR has the depth after the width and the height."""
    file.seek(_PNG_SIGNATURE_BYTES)
    while start := file.read(8):
        length, name = int.from_bytes(start[:4]), start[4:]
        if name == b"IHDR":
            return int.from_bytes(file.read(9)[8:])
        file.seek(length + _PNG_CHECKSUM_BYTES, os.SEEK_CUR)
    raise ValueError("it has no header")


def _pnm_white_level(file: IO[bytes]) -> int:
    file.seek(0)
    header = b""
    for line in file:
        header += _PNM_COMMENT.sub(b"", line)
        if _PNM_HEADER.match(header):
            break
    _kind, _width, _height, white_level, *_pixels = header.split(maxsplit=4)
    return int(white_level)


def settle_bits(paths: Sequence[Path], stated: int | None) -> int | None:
    """The one depth of a data set's 16-bit files. One that their values contradict is refused."""
    return shared_depth(list(_ranges_used(paths)), stated)


def read_ahead(paths: Sequence[Path], bits: int | None = None) -> Iterator[Future[Pixels]]:
    """`read_scan` for each path, a few files ahead of the caller: decoding takes longer than inspecting."""
    return _ahead(lambda path: read_scan(path, bits), paths)


def read_each(paths: Sequence[Path], stated: int | None, remembered: int | None) -> Iterator[Future[Pixels]]:
    """For files that each get their own answer, so that a wrong depth is each file's own error."""
    if remembered and stated in (None, remembered):
        return read_ahead(paths, remembered)
    if stated is None:
        return read_ahead(paths, 16 if any(used.is_full_range for used in _ranges_used(paths)) else None)
    # No training bears this depth out, so one of the files must.
    borne_out = any(used.unused_bits(stated) < DIM_BITS for used in _ranges_used(paths))
    too_many_unused = UNUSABLE_BITS if borne_out else DIM_BITS
    return _ahead(lambda path: read_scan(path, stated, too_many_unused=too_many_unused), paths)


def _ranges_used(paths: Sequence[Path]) -> Iterator[RangeUsed]:
    """Of the 16-bit files. No other is decoded."""
    # A pipe can be read only once.
    files = filter(os.path.isfile, paths)
    return filter(None, (reading.result() for reading in _ahead(_range_used, files)))


def _range_used(path: Path) -> RangeUsed | None:
    # The fault is reported when the file's turn comes.
    with suppress(PartError), open_image(path) as image:
        if _known_bits(image) is None:
            return RangeUsed.of(path, _decode(image))
    return None


def _ahead[T](read: Callable[[Path], T], paths: Iterable[Path]) -> Iterator[Future[T]]:
    with ThreadPoolExecutor(_FILES_AHEAD) as pool:
        readings = (pool.submit(read, path) for path in paths)
        waiting = deque(itertools.islice(readings, _FILES_AHEAD))
        while waiting:
            waiting.extend(itertools.islice(readings, 1))
            yield waiting.popleft()


def write_image(path: Path, pixels: Pixels) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1, quality=90)
