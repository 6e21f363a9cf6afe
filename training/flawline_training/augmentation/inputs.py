"""What `flawline augment` reads besides its examples: a second surface, and the user's own labels."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from flawline.errors import FlawlineError
from flawline.mask import Bools
from flawline.patches import PATCH_PX, fit_patch
from flawline.scan import Pixels
from flawline_training.data.conventions import is_mask_folder, own_folders
from flawline_training.data.dataset import Scan
from flawline_training.data.layout import images_in
from flawline_training.data.masks import MaskFiles

_WINDOWS = 2000


def surface_patches(scans: list[Scan], side: int, seed: int) -> list[Pixels]:
    """Windows of good scans. An image of up to twice a patch's size is one patch already."""
    rng, patches = np.random.default_rng(seed), []
    for scan in scans:
        if min(scan.pixels.shape) <= 2 * PATCH_PX:
            patches.append(fit_patch(scan.pixels, side))
            continue
        for y, x in rng.integers(np.subtract(scan.pixels.shape, PATCH_PX), size=(1 + _WINDOWS // len(scans), 2)):
            patches.append(fit_patch(scan.pixels[y : y + PATCH_PX, x : x + PATCH_PX], side))
    return patches


def read_labels(folder: Path, side: int) -> dict[str, list[Bools]]:
    """From KIND/NAME.png, each drawn as a mask is."""
    labels, paths = defaultdict[str, list[Bools]](list), images_in(folder)
    files = MaskFiles(paths)
    for path in paths:
        kinds = [name for name in own_folders(path.relative_to(folder).parts[:-1]) if not is_mask_folder(name)]
        label = fit_patch(files.read(path) * np.uint8(255), side) > 0
        if not kinds or not label.any():
            raise FlawlineError(f"expected {path} in the folder of its kind, with a mark in its middle square")
        labels[kinds[0]].append(label)
    return labels
