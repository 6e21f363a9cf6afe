"""Sorting the files of a data set into scans, their kinds and their masks."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from flawline.classification import GOOD
from flawline.errors import FlawlineError, PartError
from flawline.images import find_images
from flawline.mask import Bools
from flawline_training.data import conventions
from flawline_training.data.conventions import MASK_SUFFIX
from flawline_training.data.masks import Drawing, MaskFiles
from flawline_training.data.provenance import MANIFEST, is_generated

LOOSE = "(no folder)"
"""The kind of an image that is in no kind's folder."""


@dataclass(frozen=True)
class Case:
    """One scan of a data set."""

    path: Path
    kind: str
    subfolder: Path | None
    """Within its kind's folder."""
    mask_paths: tuple[Path, ...]
    mask_files: MaskFiles = field(compare=False, repr=False)

    def marks(self) -> Bools:
        """Numbered masks add up. Any others, such as those of two tools, must agree."""
        versions: dict[tuple[Path, str], tuple[Path, Bools]] = {}
        for path in self.mask_paths:
            version, marks = (path.parent, re.sub(r"[-_ ]?\d+$", "", path.stem)), self.mask_files.read(path)
            first, earlier = versions.get(version, (path, marks))
            if earlier.shape != marks.shape:
                raise FlawlineError(f"{first} and {path} are masks of one scan, but differ in size")
            versions[version] = first, earlier | marks
        (first, marks), *others = versions.values()
        for path, other in others:
            if other.shape != marks.shape or (other != marks).any():
                raise FlawlineError(f"{self.path} has two masks that differ, {first} and {path}: remove one")
        return marks


@dataclass(frozen=True)
class Layout:
    cases: list[Case]
    masks: list[Path]
    """All of them, also those that belong to no scan."""
    orphans: list[tuple[Path, str | None]]
    """Those masks, each with its kind, or with None if no scan is of that kind."""

    def checked_cases(self) -> list[Case]:
        """A scan without a mask, and a mask without a scan, were probably meant for each other."""
        unmasked = [case for case in self.cases if case.kind != GOOD and not case.mask_paths]
        first_of_kind = {case.kind: case.path for case in reversed(unmasked)}
        for mask, kind in self.orphans:
            if scan := first_of_kind.get(kind) if kind else next(iter(first_of_kind.values()), None):
                raise FlawlineError(
                    f"{scan} has no mask, and the mask {mask} belongs to no scan: "
                    f"name each mask NAME{MASK_SUFFIX}.png after its scan, beside it or in ground_truth/KIND/"
                )
        return self.cases


@dataclass(frozen=True)
class _File:
    path: Path
    folders: tuple[str, ...]
    """From the data set's root."""
    is_mask: bool = False

    @cached_property
    def own_folders(self) -> tuple[str, ...]:
        # Generated images keep their kind, also where their folder was put among the kinds.
        folders = self.folders[-1:] if is_generated(self.path) else conventions.own_folders(self.folders)
        return tuple(name for name in folders if not (self.is_mask and conventions.is_mask_folder(name)))

    @cached_property
    def place(self) -> tuple[str, ...]:
        """What a scan's folders and its mask's have in common."""
        return tuple(GOOD if conventions.is_good_folder(name) else name.lower() for name in self.own_folders)

    @cached_property
    def split(self) -> str | None:
        return conventions.split_of(self.folders)

    @property
    def kind(self) -> str:
        return GOOD if GOOD in self.place else self.own_folders[0] if self.own_folders else LOOSE

    @property
    def subfolder(self) -> Path | None:
        if len(self.place) < 2 or self.place[-1] == GOOD:
            return None
        return next(folder for folder in self.path.parents if folder.name == self.own_folders[-1])


def cases(folder: Path, root: Path) -> list[Case]:
    """The scans below `folder`, with their masks from anywhere below `root`."""
    return read_layout(folder, root).checked_cases()


def read_layout(folder: Path, root: Path) -> Layout:
    # Beside a manifest are the sheets that `flawline augment` drew.
    has_manifest = cache(lambda parent: (parent / MANIFEST).exists())
    inside = [_file(path, root) for path in images_in(folder) if not has_manifest(path.parent)]
    outside = [_file(path, root) for path in _images_beside(folder, root)]
    scans, masks = _scans_and_masks(inside)
    masks += [_as_mask(file) for file in outside if _in_mask_folder(file)]
    _check_good_folders(scans)
    pairs = _pair_masks(scans, masks)
    owned = {path: None for paths in pairs.values() for path in paths}
    mask_files = MaskFiles(list(owned))
    found = [Case(scan.path, scan.kind, scan.subfolder, pairs.get(scan.path, ()), mask_files) for scan in scans]
    orphans = _orphans([mask for mask in masks if mask.path not in owned], scans, outside)
    return Layout(found, [mask.path for mask in masks], orphans)


def _orphans(
    unowned: Sequence[_File], scans: Sequence[_File], outside: Sequence[_File]
) -> list[tuple[Path, str | None]]:
    """The masks that should have had one of these scans. Those of another split, or of a scan `outside`, need none."""
    names_outside = {file.path.stem for file in outside if not _in_mask_folder(file)}
    splits = {None, *(scan.split for scan in scans)}
    kinds = {scan.kind.lower(): scan.kind for scan in scans}
    return [
        (mask.path, kinds.get(mask.kind.lower()))
        for mask in unowned
        if mask.kind != GOOD
        and mask.split in splits
        and names_outside.isdisjoint(conventions.scan_names_for_mask(mask.path.stem))
    ]


def images_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise FlawlineError(f"{folder} is not a folder")
    if paths := find_images(folder):
        return paths
    raise FlawlineError(f"{folder} holds no PNG, BMP, TIFF, JPEG or PGM files")


def _images_beside(folder: Path, root: Path) -> list[Path]:
    """Each neighbour is read by itself, because `ground_truth` may be a link to another of them."""
    if folder == root:
        return []
    neighbours = [path for path in sorted(root.iterdir()) if path != folder and not path.name.startswith(".")]
    uphill = {root.resolve(), *root.resolve().parents, folder.resolve()}
    return [
        image for path in neighbours if path.is_dir() and path.resolve() not in uphill for image in find_images(path)
    ]


def _file(path: Path, root: Path) -> _File:
    return _File(path, path.parts[len(root.parts) : -1])


def _as_mask(file: _File) -> _File:
    return _File(file.path, file.folders, is_mask=True)


def _in_mask_folder(file: _File) -> bool:
    return any(map(conventions.is_mask_folder, file.folders))


def _has_mask_name(file: _File) -> bool:
    return conventions.has_mask_name(file.path.stem)


def _scans_and_masks(files: Sequence[_File]) -> tuple[list[_File], list[_File]]:
    """The scans and the masks. Where a name could be either's, the content decides."""
    by_stem, first_in = defaultdict[tuple[Path, str], list[Path]](list), dict[Path, Path]()
    for file in files:
        by_stem[file.path.parent, file.path.stem].append(file.path)
        first_in.setdefault(file.path.parent, file.path)
    is_drawn = cache(_is_drawn)

    def is_mask(file: _File) -> bool:
        path = file.path
        if path.stem.endswith(MASK_SUFFIX):
            return True
        if _in_mask_folder(file):
            # A kind of defect may be called `label`.
            may_be_kind = conventions.own_folders(file.folders) == (path.parent.name,)
            if not may_be_kind or is_drawn(first_in[path.parent]):
                return True
        if _has_mask_name(file):
            has_scan = any(
                (path.parent, stem) in by_stem
                for stem in conventions.scan_names_for_mask(path.stem)
                if stem != path.stem
            )
            return has_scan or is_drawn(path)
        twins = by_stem[path.parent, path.stem]
        return len(twins) > 1 and is_drawn(path) and not all(map(is_drawn, twins))

    return [file for file in files if not is_mask(file)], [_as_mask(file) for file in files if is_mask(file)]


def _is_drawn(path: Path) -> bool:
    try:
        return Drawing.read(path).is_flat
    # Taken for a scan, it is named when it is read.
    except PartError:
        return False


def _check_good_folders(scans: Sequence[_File]) -> None:
    """In `scratch/normal/` the word may tell the depth, and in `good/ko/` one of the two names is wrong."""
    has_good_kind = any(scan.place[:1] == (GOOD,) for scan in scans)
    for scan in {scan.path.parent: scan for scan in scans if scan.kind == GOOD}.values():
        is_nested = has_good_kind and scan.place[0] != GOOD and GOOD not in map(str.lower, scan.own_folders)
        if is_nested or any(map(conventions.is_defective_folder, scan.own_folders)):
            raise FlawlineError(f"{scan.path.parent} may or may not hold good scans: rename or move it")


def _pair_masks(scans: Sequence[_File], masks: Sequence[_File]) -> dict[Path, tuple[Path, ...]]:
    """First the masks in the scan's own folders or their likes, and then those in fewer, as in a flat `masks/`."""
    index = defaultdict[tuple[tuple[str, ...], str], list[_File]](list)
    for mask in masks:
        for stem in conventions.scan_names_for_mask(mask.path.stem):
            index[mask.place, stem].append(mask)
        if mask.place and _in_mask_folder(mask):
            # A folder of masks that is named after its scan.
            index[mask.place[:-1], mask.own_folders[-1]].append(mask)

    pairs, taken = dict[Path, tuple[Path, ...]](), set[Path]()

    def first_offer(scan: _File, places: Iterable[tuple[str, ...]]) -> list[_File]:
        for key in itertools.product(places, conventions.mask_names_for_scan(scan.path.stem)):
            if offered := [mask for mask in index.get(key, ()) if mask.path not in taken and _may_pair(scan, mask)]:
                return offered
        return []

    for places_of in (_own_place, _wider_places):
        # Masks count as taken only after a round, so that two scans with an equal claim to one are noticed.
        owners: dict[Path, Path] = {}
        for scan in scans:
            if scan.path not in pairs and (offered := first_offer(scan, places_of(scan))):
                pairs[scan.path] = _nearest(scan, offered)
                _claim_masks(owners, scan.path, pairs[scan.path])
        taken.update(owners)
    return pairs


def _own_place(scan: _File) -> Iterator[tuple[str, ...]]:
    yield scan.place


def _wider_places(scan: _File) -> Iterator[tuple[str, ...]]:
    # Good scans are often numbered like the defective ones, whose masks they must not get.
    if scan.kind != GOOD:
        yield from (scan.place[start:] for start in range(1, len(scan.place)))
        yield from (scan.place[:stop] for stop in reversed(range(len(scan.place))))


def _may_pair(scan: _File, mask: _File) -> bool:
    if is_generated(scan.path) or not _in_mask_folder(mask):
        return mask.path.parent == scan.path.parent
    return None in (scan.split, mask.split) or scan.split == mask.split


def _nearest(scan: _File, masks: Sequence[_File]) -> tuple[Path, ...]:
    def closeness(mask: _File) -> tuple[int, bool]:
        shared = max(depth for depth in range(len(scan.folders) + 1) if scan.folders[:depth] == mask.folders[:depth])
        return shared, _has_mask_name(mask)

    best = max(map(closeness, masks))
    return tuple(dict.fromkeys(mask.path for mask in masks if closeness(mask) == best))


def _claim_masks(owners: dict[Path, Path], scan: Path, masks: Iterable[Path]) -> None:
    for mask in masks:
        # One picture may be there in two formats.
        if (owner := owners.setdefault(mask, scan)).with_suffix("") != scan.with_suffix(""):
            raise FlawlineError(
                f"{mask} could be the mask of {owner} or of {scan}: put each mask beside its scan, "
                f"as NAME{MASK_SUFFIX}.png"
            )
