"""Reading the folders that users give: good scans, labelled defects and test sets."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from flawline.classification import GOOD
from flawline.errors import FlawlineError
from flawline.images import find_images, read_ahead, read_scan
from flawline.mask import Bools
from flawline.metadata import MIN_SIDE_PX, Extent, Geometry
from flawline.scan import Pixels, fingerprint, to_grey
from flawline_training.material import Labelled
from flawline_training.options import Options
from flawline_training.provenance import MANIFEST, is_generated, sources_of

LOOSE = "(no folder)"
"""The kind of an image that is in no kind's folder."""
_SPLITS = "train", "test", "val", "valid", "validation"
_MASK_SUFFIX = "_mask"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scan:
    path: Path
    pixels: Pixels
    """Grey."""
    fingerprint: str


@dataclass(frozen=True)
class Case:
    """One file of a test set."""

    path: Path
    kind: str
    mask_path: Path | None


def good_scans(dataset: Path, bits: int | None = None) -> list[Scan]:
    """From `train/good`, or from a plain folder. A copy of an earlier scan is left out."""
    folder = dataset / "train" / GOOD
    if not folder.is_dir():
        folder = dataset
        # In a data set that lacks `train/good`, every defect and mask would be learnt as good.
        if strays := [name for name in ("train", "test", "ground_truth", GOOD) if (dataset / name).is_dir()]:
            raise FlawlineError(f"{dataset} has {strays[0]}/ but no train/good/: name the folder of good scans")
    paths = _images(folder)
    if folder == dataset and (nested := [path for path in paths if path.parent != folder]):
        raise FlawlineError(
            f"{nested[0].parent} may or may not hold good scans: put them all in one folder, or below train/good/"
        )
    distinct: dict[str, Scan] = {}
    for path, reading in zip(paths, read_ahead(paths, bits), strict=True):
        scan = _scan(path, reading.result())
        if (first := distinct.setdefault(scan.fingerprint, scan)) is not scan:
            _log.warning("Leaving out %s, a copy of %s", scan.path, first.path)
    return list(distinct.values())


def geometry_of(scans: Sequence[Scan], options: Options) -> Geometry:
    lines, width = (Extent.around([scan.pixels.shape[axis] for scan in scans]) for axis in (0, 1))
    geometry = Geometry(width, lines, options.full_turn, options.px_per_mm, options.ignored)
    for band in options.ignored:
        if replace(geometry, ignored=(band,)).judged(lines.typical, width.typical).all():
            raise FlawlineError(f"the band {band} covers nothing of a {width.typical}×{lines.typical} px scan")
    if not geometry.judged(lines.min, width.min).any():
        raise FlawlineError("the ignored bands cover the whole scan, so every part would pass")
    return geometry


def labelled_defects(folder: Path, bits: int | None = None) -> list[Labelled]:
    """Every image below `folder` that is neither a mask nor in a folder named `good`."""
    labelled, found = [], cases(folder, folder)
    sources = frozenset(sources_of(case.path for case in found))
    for case in found:
        if case.kind != GOOD:
            pixels = _scan(case.path, read_scan(case.path, bits)).pixels
            mask = read_mask(case, pixels.shape)
            if mask is None:
                raise FlawlineError(
                    f"{case.path} has no mask: add {case.path.stem}{_MASK_SUFFIX}.png beside it or below ground_truth/"
                )
            labelled.append(Labelled(pixels, mask, sources))
    if not labelled:
        raise FlawlineError(f"{folder} holds no defective scans")
    return labelled


def cases(folder: Path, root: Path) -> list[Case]:
    """The scans below `folder`. A scan's mask is NAME_mask, beside it or in `ground_truth/KIND` below `root`."""
    masks = {path.with_suffix(""): path for path in find_images(root) if path.stem.endswith(_MASK_SUFFIX)}
    found = []
    for path in _images(folder):
        # Generated images keep their kind, also where their folder was put among the kinds.
        folders = path.relative_to(folder).parts[-2 if is_generated(path) else 0 : -1]
        # Beside a manifest are the sheets that `flawline augment` drew.
        if path.stem.endswith(_MASK_SUFFIX) or "ground_truth" in folders or path.with_name(MANIFEST).exists():
            continue
        below = [name for name in folders if name not in _SPLITS]
        kind = GOOD if GOOD in (name.lower() for name in folders) else below[0] if below else LOOSE
        name = path.stem + _MASK_SUFFIX
        found.append(
            Case(
                path,
                kind,
                masks.get(path.parent / name) or masks.get(root.joinpath("ground_truth", *below, name)),
            )
        )
    return found


def read_mask(case: Case, shape: Sequence[int]) -> Bools | None:
    """Masks of 0 and 1, of 0 and 255 and in any colour all mean the same."""
    if case.kind == GOOD:
        return np.zeros(shape[:2], bool)
    if case.mask_path is None:
        return None
    levels = np.atleast_3d(read_scan(case.mask_path, bits=16)).max(axis=2)
    if levels.shape != tuple(shape[:2]):
        sizes = (f"{width}×{lines}" for lines, width in (levels.shape, shape[:2]))
        raise FlawlineError("{} is {} px, but its scan is {}".format(case.mask_path, *sizes))
    if not levels.any():
        raise FlawlineError(f"{case.mask_path} marks nothing: draw the defect in white on black")
    # Soft brushes and JPEG leave faint values round the mark. Small values are class numbers.
    mask: Bools = levels > (levels.max() // 2 if levels.max() >= 32 else 0)
    return mask


def _images(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise FlawlineError(f"{folder} is not a folder")
    if paths := find_images(folder):
        return paths
    raise FlawlineError(f"{folder} holds no PNG, BMP, TIFF, JPEG or PGM files")


def _scan(path: Path, pixels: Pixels) -> Scan:
    pixels = to_grey(pixels)
    if min(pixels.shape) < MIN_SIDE_PX:
        raise FlawlineError(f"{path} is {pixels.shape[1]}×{len(pixels)} px: a scan needs {MIN_SIDE_PX} a side")
    return Scan(path, pixels, fingerprint(pixels))
