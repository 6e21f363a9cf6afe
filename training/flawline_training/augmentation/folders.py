"""What `flawline augment` reads besides its examples, and the folder that it writes."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from flawline.errors import FlawlineError
from flawline.images import write_image
from flawline.mask import Bools
from flawline.metadata import MIN_SIDE_PX
from flawline.patches import PATCH_PX, fit_patch
from flawline.scan import Pixels
from flawline_training.augmentation.generate import Made
from flawline_training.augmentation.sheets import ab_test, contact_sheet
from flawline_training.data.conventions import is_mask_folder, own_folders
from flawline_training.data.dataset import Scan
from flawline_training.data.folds import Fold
from flawline_training.data.layout import images_in
from flawline_training.data.masks import MaskFiles
from flawline_training.data.provenance import PREFIX, write_manifest

CONTACT_SHEET, AB_SHEET, AB_KEY = "contact_sheet.png", "ab_sheet.png", "ab_key.txt"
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


def write_output(folder: Path, made: list[Made], fold: Fold, others: Iterable[str], seed: int) -> None:
    """`others` are the fingerprints of what else the generators saw. The manifest comes first, for a run cut short."""
    write_manifest(folder, [*(example.fingerprint for example in fold.learnt), *others])
    counts = Counter[tuple[str, str]]()
    for new in made:
        example, key = new.example, (new.example.label, new.method)
        counts[key] += 1
        stem = folder / example.label / f"{PREFIX}{new.method}_{counts[key]:04d}"
        # At the scale of its scan, which is the one that a segmenter must learn.
        side = max(example.side_px, MIN_SIDE_PX)
        write_image(Path(f"{stem}.png"), _scaled(example.patch, side))
        if example.mask is not None:
            cover = _scaled(example.mask * np.uint8(255), side)
            write_image(Path(f"{stem}_mask.png"), (cover > cover.max() // 2) * np.uint8(255))
    write_image(folder / CONTACT_SHEET, contact_sheet(made))
    sheet, answers = ab_test(made, fold.tested, np.random.default_rng(seed))
    write_image(folder / AB_SHEET, sheet)
    (folder / AB_KEY).write_text(answers, encoding="utf-8")


def _scaled(patch: Pixels, side: int) -> Pixels:
    interpolation = cv2.INTER_CUBIC if side > len(patch) else cv2.INTER_AREA
    return np.asarray(cv2.resize(patch, (side, side), interpolation=interpolation), np.uint8)
