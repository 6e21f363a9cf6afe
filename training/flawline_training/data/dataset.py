"""Reading the folders that users give: good scans, labelled defects and test sets."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from flawline.classification import GOOD
from flawline.errors import Cause, FlawlineError, PartError
from flawline.images import read_ahead, settle_bits
from flawline.mask import Bools
from flawline.metadata import MIN_SIDE_PX
from flawline.scan import Pixels, fingerprint, to_grey
from flawline_training.data import conventions
from flawline_training.data.conventions import MASK_SUFFIX
from flawline_training.data.layout import LOOSE, Case, cases, read_layout
from flawline_training.data.provenance import sources_of

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scan:
    path: Path
    pixels: Pixels
    """Grey."""
    fingerprint: str
    bits: int | None = None
    """What was stated, or what the 16-bit files of its folder proved."""


@dataclass(frozen=True)
class Labelled:
    """A grey scan or patch with real or generated defects."""

    pixels: Pixels
    mask: Bools
    sources: frozenset[str] = frozenset()
    """Fingerprints of the images that generators saw."""


def good_scans(dataset: Path, bits: int | None = None) -> list[Scan]:
    """From `train/good`, or from a plain folder. Masks, the scans that they mark, and copies are left out."""
    folder = _good_folder(dataset)
    layout = read_layout(folder, folder)
    for case in layout.cases:
        below = case.path.relative_to(folder).parts[:-1]
        if below and (folder == dataset or any(map(conventions.is_defective_folder, below))):
            raise FlawlineError(
                f"{case.path.parent} may or may not hold good scans: put them all in one folder, or below train/good/"
            )
    for mask in layout.masks:
        _log.warning("Leaving out %s, which is a mask", mask)
    paths = [case.path for case in layout.cases]
    bits = settle_bits(paths, bits)
    distinct: dict[str, Scan] = {}
    too_small: FlawlineError | None = None
    for case, reading in zip(layout.cases, read_ahead(paths, bits), strict=True):
        try:
            pixels = reading.result()
        except PartError as error:
            if error.cause is not Cause.IMPLAUSIBLE_SCAN:
                raise
            _log.warning("Leaving out a scan: %s", error)
            continue
        try:
            scan = _scan(case.path, pixels, bits)
        except FlawlineError as error:
            _log.warning("Leaving out a scan: %s", error)
            too_small = error
            continue
        if case.mask_paths and (marks := case.marks()).shape == scan.pixels.shape and marks.any():
            _log.warning("Leaving out %s, in which %s marks a defect", case.path, case.mask_paths[0].name)
        elif (first := distinct.setdefault(scan.fingerprint, scan)) is not scan:
            _log.warning("Leaving out %s, a copy of %s", scan.path, first.path)
    if not distinct:
        raise too_small or FlawlineError(
            f"{folder} holds no good scans, but only masks and the scans in which they mark defects"
        )
    return list(distinct.values())


def _good_folder(dataset: Path) -> Path:
    if not dataset.is_dir():
        raise FlawlineError(f"{dataset} is not a folder")
    train = _split_folder(dataset, "train")
    if train and (good := _one_folder(train, GOOD, conventions.is_good_folder)):
        return good
    # In a data set that lacks `train/good`, every defect would be learnt as good.
    if strays := [name for name in ("train", "test", "ground_truth", GOOD) if (dataset / name).is_dir()]:
        raise FlawlineError(f"{dataset} has {strays[0]}/ but no train/good/: name the folder of good scans")
    return dataset


def _split_folder(dataset: Path, split: str) -> Path | None:
    return _one_folder(
        dataset, split, lambda name: conventions.split_of([name]) == split and not conventions.own_folders([name])
    )


def _one_folder(parent: Path, usual_name: str, matches: Callable[[str], bool]) -> Path | None:
    if (parent / usual_name).is_dir():
        return parent / usual_name
    found = [path for path in sorted(parent.glob("[!.]*")) if path.is_dir() and matches(path.name)]
    if len(found) > 1:
        raise FlawlineError(f"{parent} has both {found[0].name}/ and {found[1].name}/: merge them as {usual_name}/")
    return found[0] if found else None


def labelled_defects(folder: Path, bits: int | None = None) -> list[Labelled]:
    """Every scan below `folder` that is not a good one."""
    found = [_good_if_blank(case) for case in cases(folder, folder)]
    sources = frozenset(sources_of(case.path for case in found))
    if not (defective := [case for case in found if case.kind != GOOD]):
        raise FlawlineError(f"{folder} holds no defective scans")
    labelled, paths = [], [case.path for case in defective]
    for case, reading in zip(defective, read_ahead(paths, settle_bits(paths, bits)), strict=True):
        pixels = _scan(case.path, reading.result()).pixels
        if (mask := read_mask(case, pixels.shape)) is None:
            raise FlawlineError(
                f"{case.path} has no mask: add {case.path.stem}{MASK_SUFFIX}.png beside it or in ground_truth/"
            )
        labelled.append(Labelled(pixels, mask, sources))
    return labelled


def cases_to_test(dataset: Path) -> list[Case]:
    """The scans below `test/`. Each is known to be good or known to be defective, or the set is refused."""
    if not (folder := _split_folder(dataset, "test")):
        raise FlawlineError(f"{dataset} has no test/ folder: expected test/good/ and test/KIND/")
    found = [_good_if_blank(case) for case in cases(folder, dataset)]
    if not found:
        raise FlawlineError(f"{folder} holds masks, but no scans")
    has_good = any(case.kind == GOOD for case in found) or (folder / GOOD).is_dir()
    kinds = {case.kind for case in found} - {GOOD}
    masked_kinds = {case.kind for case in found if case.mask_paths}
    for case in found:
        if case.kind == GOOD and case.subfolder and case.subfolder.name in kinds:
            raise FlawlineError(f"{case.path.parent} is below good/, but has the name of a defect: rename or move it")
        if case.kind == GOOD or case.mask_paths:
            continue
        if case.kind == LOOSE:
            raise FlawlineError(f"{case.path} may be good or defective: move it into test/good/ or test/KIND/")
        sounds_good = conventions.may_be_good_folder(case.kind) or conventions.negates_a_kind(case.kind, kinds)
        is_known_defect = case.kind in masked_kinds or conventions.is_defective_folder(case.kind)
        # Where no folder is plainly the good one, any unknown name could be.
        if sounds_good or not (is_known_defect or has_good):
            raise FlawlineError(
                f"{case.path.parent} may hold good or defective scans: if they are good, name it good/. "
                "If not, give them masks, or move it below a folder named defective/"
            )
    return found


def _good_if_blank(case: Case) -> Case:
    """Where the folder does not tell, data sets give each good scan an empty mask."""
    undecided = case.kind == LOOSE or (case.kind != GOOD and conventions.may_be_good_folder(case.kind))
    return replace(case, kind=GOOD) if undecided and case.mask_paths and not case.marks().any() else case


def read_mask(case: Case, shape: Sequence[int] | None) -> Bools | None:
    """None for a defective scan without one. `shape` is the scan's, if it could be read."""
    if not case.mask_paths:
        return np.zeros(shape[:2], bool) if case.kind == GOOD and shape else None
    mask, path = case.marks(), case.mask_paths[0]
    if shape and mask.shape != tuple(shape[:2]):
        raise FlawlineError(f"{path} is {mask.shape[1]}×{len(mask)} px, but its scan is {shape[1]}×{shape[0]}")
    if case.kind == GOOD and mask.any():
        raise FlawlineError(f"{case.path} is filed as good, but {path} marks a defect in it: move one or the other")
    if case.kind != GOOD and not mask.any():
        raise FlawlineError(f"{path} marks nothing: draw the defect, or move the scan to good/")
    return mask


def _scan(path: Path, pixels: Pixels, bits: int | None = None) -> Scan:
    pixels = to_grey(pixels)
    if min(pixels.shape) < MIN_SIDE_PX:
        raise FlawlineError(f"{path} is {pixels.shape[1]}×{len(pixels)} px: a scan needs {MIN_SIDE_PX} a side")
    return Scan(path, pixels, fingerprint(pixels), bits)
