"""Halving the defects of the two real data sets, so that no physical item is on both sides."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from flawline_training.dataset import GOOD, Case, cases

_SAME_TILE = 600
"""The exposures of one magnetic tile have file numbers closer than this."""


def split_defects(dataset: Path, folder: Path) -> None:
    """Write `labelled/` with every second defective item, and `unseen/` with the others and their good scans."""
    tests = cases(dataset / "test", dataset)
    items = _items(tests)
    labelled = set[str]()
    for kind in sorted({case.kind for case in tests} - {GOOD}):
        labelled.update(
            list(dict.fromkeys(items[case] for case in sorted(tests, key=items.__getitem__) if case.kind == kind))[::2]
        )
    for case in tests:
        side = "labelled" if items[case] in labelled else "unseen"
        for source in filter(None, (case.path, case.mask_path)):
            target = folder / side / source.relative_to(dataset)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)


def _items(tests: Sequence[Case]) -> dict[Case, str]:
    """kosNN_K is part of the commutator NN. expE_num_N is one exposure of a tile."""
    if all(case.path.stem.startswith("kos") for case in tests):
        return {case: case.path.stem.partition("_")[0] for case in tests}
    numbers = {case: int(re.findall(r"\d+", case.path.stem)[-1]) for case in tests}
    items, first, previous = {}, 0, -_SAME_TILE
    for case in sorted(tests, key=numbers.__getitem__):
        first = first if numbers[case] - previous < _SAME_TILE else numbers[case]
        items[case], previous = f"{first:08d}", numbers[case]
    return items
