"""Halving the defects of the two real data sets, so that no physical item is on both sides."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from flawline.classification import GOOD
from flawline_training.data.layout import cases

_SAME_TILE = 600
"""The exposures of one magnetic tile have file numbers closer than this."""


def split_defects(dataset: Path, folder: Path) -> None:
    """Write `labelled/` with every second defective item, and `unseen/` with the others and their good scans."""
    tests = cases(dataset / "test", dataset)
    items = items_of([case.path for case in tests])
    labelled = set[str]()
    for kind in sorted({case.kind for case in tests} - {GOOD}):
        labelled.update(sorted({items[case.path] for case in tests if case.kind == kind})[::2])
    for case in tests:
        side = "labelled" if items[case.path] in labelled else "unseen"
        for source in (case.path, *case.mask_paths):
            target = folder / side / source.relative_to(dataset)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)


def items_of(paths: Sequence[Path]) -> dict[Path, str]:
    """kosNN_K is part of the commutator NN. expE_num_N is one exposure of a tile."""
    if all(path.stem.startswith("kos") for path in paths):
        return {path: path.stem.partition("_")[0] for path in paths}
    numbers = {path: int(re.findall(r"\d+", path.stem)[-1]) for path in paths}
    items = {}
    first_of_tile, previous = 0, -_SAME_TILE
    for path, number in sorted(numbers.items(), key=lambda pair: pair[1]):
        if number - previous >= _SAME_TILE:
            first_of_tile = number
        items[path] = f"{first_of_tile:08d}"
        previous = number
    return items
