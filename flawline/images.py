"""Image files in and out."""

import itertools
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from flawline.errors import Cause, PartError
from flawline.scan import MAX_PIXELS, Pixels

SUFFIXES = frozenset({".png", ".bmp", ".tif", ".tiff", ".jpg", ".jpeg", ".pgm", ".ppm", ".pbm", ".pnm"})
_FORMATS = ("PNG", "BMP", "TIFF", "JPEG", "PPM")
_AHEAD = 4

# Our own limit is lower than Pillow's, and is reported as an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def find_images(folder: Path) -> list[Path]:
    """The image files at any depth below `folder`, in order of name. Hidden files are left out."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and not path.is_dir()
    )


def read_scan(path: Path) -> Pixels:
    """The file's pixels as stored: grey stays grey, everything else becomes RGB."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has {image.width}×{image.height} px, over the limit of {MAX_PIXELS:,}")
            if (pages := getattr(image, "n_frames", 1)) > 1:
                raise ValueError(f"it holds {pages} pages: save one scan in each file")
            if image.mode.startswith(("I", "F")):
                raise ValueError("it has more than 8 bits a pixel, of unknown range: save it with 8 bits")
            mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
            return np.asarray(image if image.mode == mode else image.convert(mode))
    # Pillow's decoders report damage with any of these.
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise PartError(Cause.UNREADABLE_FILE, f"cannot read {path}: {reason}") from error


def read_ahead(paths: Sequence[Path]) -> Iterator[Future[Pixels]]:
    """`read_scan` for each path, a few files ahead of the caller: decoding takes longer than inspecting."""
    with ThreadPoolExecutor(_AHEAD) as pool:
        readings = (pool.submit(read_scan, path) for path in paths)
        waiting = deque(itertools.islice(readings, _AHEAD))
        while waiting:
            waiting.extend(itertools.islice(readings, 1))
            yield waiting.popleft()


def write_image(path: Path, pixels: Pixels) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1, quality=90)
