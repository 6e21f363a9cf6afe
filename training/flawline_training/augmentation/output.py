"""The folder that `flawline augment` writes."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from flawline.images import write_image
from flawline.metadata import MIN_SIDE_PX
from flawline.scan import Pixels
from flawline_training.augmentation.generate import Generated
from flawline_training.augmentation.sheets import ab_test, contact_sheet
from flawline_training.data.folds import Fold
from flawline_training.data.provenance import PREFIX, write_manifest

CONTACT_SHEET, AB_SHEET, AB_KEY = "contact_sheet.png", "ab_sheet.png", "ab_key.txt"


def write_output(folder: Path, made: list[Generated], fold: Fold, others: Iterable[str], seed: int) -> None:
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
