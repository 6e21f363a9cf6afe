"""Seeded synthetic parts, and a data set of them in MVTec AD's layout."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import numpy as np

from flawline.images import check_new_folder, write_image
from flawline.mask import Bools
from flawline.scan import Pixels
from flawline_synth.defects import Kind, add_defect
from flawline_synth.surface import expose, good_surface


class Split(Enum):
    """Each split has its own random stream, so no scan is in two of them."""

    TRAIN = 0
    GOOD = 1
    DEFECTIVE = 2


@dataclass(frozen=True)
class SyntheticPart:
    pixels: Pixels
    kind: Kind | None = None
    faint: bool = False
    mask: Bools | None = None


def make_part(seed: int, split: Split, index: int) -> SyntheticPart:
    """A defective part has one defect. Kinds take turns, so half are thin; every third one is faint."""
    rng = np.random.default_rng([seed, split.value, index])
    surface = good_surface(rng)
    if split is not Split.DEFECTIVE:
        return SyntheticPart(expose(rng, surface))
    kind, faint = list(Kind)[index % len(Kind)], index % 3 == 0
    mask = add_defect(rng, surface, kind, faint=faint)
    return SyntheticPart(expose(rng, surface), kind, faint, mask)


def write_dataset(folder: Path, good: int, defective: int, seed: int) -> Iterator[Path]:
    """Write 2 × `good` + `defective` scans, and yield each one's path."""
    check_new_folder(folder)

    def write(job: tuple[Split, int]) -> Path:
        split, index = job
        part = make_part(seed, split, index)
        name = f"{index:04d}_faint" if part.faint else f"{index:04d}"
        path = folder / ("train" if split is Split.TRAIN else "test") / (part.kind or "good") / f"{name}.png"
        write_image(path, part.pixels)
        if part.kind and part.mask is not None:
            write_image(folder / "ground_truth" / part.kind / f"{name}_mask.png", part.mask * np.uint8(255))
        return path

    counts = {Split.TRAIN: good, Split.GOOD: good, Split.DEFECTIVE: defective}
    # Each worker holds about 100 MB of intermediate fields.
    with ThreadPoolExecutor(max_workers=4) as pool:
        yield from pool.map(write, [(split, i) for split, count in counts.items() for i in range(count)])
