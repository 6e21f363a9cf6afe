"""Image files in and out."""

import glob
import itertools
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from flawline.errors import Cause, FlawlineError, PartError
from flawline.scan import MAX_PIXELS, Pixels, to_8_bits

_SUFFIXES = ".png", ".bmp", ".tif", ".tiff", ".jpg", ".jpeg", ".pgm", ".ppm", ".pbm", ".pnm"
_FORMATS = ("PNG", "BMP", "TIFF", "JPEG", "PPM")
_AHEAD = 4

# Our own limit is lower than Pillow's, and is reported as an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Alpha is dropped on purpose.
warnings.filterwarnings("ignore", "Palette images with Transparency")


def find_images(folder: Path) -> list[Path]:
    """The image files at any depth below `folder`, in order of name. What is hidden is left out."""
    # Unlike Path.rglob, this goes into a linked folder.
    paths = (folder / name for name in glob.iglob("**", root_dir=folder, recursive=True))  # noqa: PTH207
    return sorted(path for path in paths if is_image_name(path.name) and not path.is_dir())


def check_new_folder(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise FlawlineError(f"{folder} is not empty: choose a new folder, so that no image is overwritten")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES) and not name.startswith(".")


def read_scan(path: Path, bits: int | None = None) -> Pixels:
    """Grey stays grey, and everything else becomes RGB. `bits` is how many of a 16-bit file's bits are used."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has {image.width}×{image.height} px, over the limit of {MAX_PIXELS:,}")
            if (pages := getattr(image, "n_frames", 1)) > 1:
                raise ValueError(f"it holds {pages} pages: save one scan in each file")
            bits = _bits_in_use(image, bits)
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I"):
                return to_8_bits(np.asarray(image), bits)
            mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            return np.asarray(image if image.mode == mode else image.convert(mode))
    except UnidentifiedImageError as error:
        advice = "it is damaged, or no common kind of PNG, BMP, TIFF, JPEG or PGM: save it as plain grey or RGB"
        raise PartError(Cause.UNREADABLE_FILE, f"cannot read {path}: {advice}") from error
    # Pillow's decoders report damage with any of these.
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, Image.DecompressionBombError, PartError) as error:
        reason = getattr(error, "strerror", None) or error
        raise PartError(Cause.UNREADABLE_FILE, f"cannot read {path}: {reason}") from error


def _bits_in_use(image: ImageFile.ImageFile, stated: int | None) -> int:
    """Of the pixels as Pillow gives them. It keeps only the high byte of 16-bit colour, and says nothing."""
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
    if stated is None:
        raise ValueError("it has 16 bits a pixel, of which a camera may use 10, 12 or all: state that with --bits")
    if stated < 16 and not image.mode.startswith("I"):
        raise ValueError(f"it has {stated} bits in 16 with colour or alpha: save it as plain grey")
    return stated


def read_ahead(paths: Sequence[Path], bits: int | None = None) -> Iterator[Future[Pixels]]:
    """`read_scan` for each path, a few files ahead of the caller: decoding takes longer than inspecting."""
    with ThreadPoolExecutor(_AHEAD) as pool:
        readings = (pool.submit(read_scan, path, bits) for path in paths)
        waiting = deque(itertools.islice(readings, _AHEAD))
        while waiting:
            waiting.extend(itertools.islice(readings, 1))
            yield waiting.popleft()


def write_image(path: Path, pixels: Pixels) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1, quality=90)
