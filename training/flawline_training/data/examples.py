"""The paper's aggregation and balancing: from folders of images, in any format and size, to labelled patches."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flawline.classification import GOOD, UNKNOWN
from flawline.errors import Cause, FlawlineError, PartError
from flawline.images import read_ahead, settle_bits
from flawline.mask import Bools
from flawline.patches import PATCH_PX, defect_window, fit_patch, window_round
from flawline.result import Defect
from flawline.scan import Pixels, fingerprint, to_grey
from flawline_engine.inspection.defects import number_defects
from flawline_engine.inspection.second_stage import MAX_NAMED
from flawline_training.data.cleansing import Cleanser, Dropped
from flawline_training.data.conventions import is_good_folder
from flawline_training.data.dataset import read_mask
from flawline_training.data.items import ImageTraits, items_in_class
from flawline_training.data.layout import LOOSE, Case, cases
from flawline_training.data.provenance import is_generated, sources_of

MAX_IMAGES, MAX_LABELS, MAX_LABEL_LENGTH = 50_000, 100, 64
_GOOD_WINDOWS = 4


@dataclass(frozen=True, eq=False)
class Example:
    patch: Pixels
    """Fitted."""
    label: str
    mask: Bools | None
    side_px: int
    """Of the square that was scaled to the patch."""
    path: Path
    fingerprint: str
    """Of the whole image."""
    source: int = 0
    """Which of the given folders it is from."""
    item: int = 0
    """Shared by the examples of one label that show one physical item."""
    generated: bool = False


@dataclass(frozen=True)
class ExampleSet:
    examples: list[Example]
    """In the order of their files' names, with numbers by value."""
    dropped: list[Dropped]
    seen: set[str]
    """Fingerprints of the images from which the generated examples were made."""
    bits: int | None
    """What was stated, or what the 16-bit files proved."""


def collect(folders: Sequence[Path], bits: int | None = None, side: int = PATCH_PX) -> ExampleSet:
    """An image with a mask gives a patch for each defect, cut as the second stage cuts it. Any other is one patch."""
    cases_by_folder = [sorted(cases(folder, folder), key=_reading_order) for folder in folders]
    all_cases = list(itertools.chain.from_iterable(cases_by_folder))
    _check_labels_and_size(all_cases)
    bits = settle_bits([case.path for case in all_cases], bits)

    cleanser = Cleanser(all_cases)
    examples, images = list[Example](), dict[str, ImageTraits]()
    for source, own_cases in enumerate(cases_by_folder):
        cutter = _PatchCutter(source, side)
        for case, reading in zip(own_cases, read_ahead([case.path for case in own_cases], bits), strict=True):
            try:
                grey = to_grey(reading.result())
                identity = fingerprint(grey)
                if cleanser.admits(case, grey, identity):
                    examples += cutter.examples_of(case, grey, identity)
                    images[identity] = ImageTraits.of(grey, case.subfolder)
            except PartError as error:
                reason = "blank" if error.cause is Cause.IMPLAUSIBLE_SCAN else "unreadable"
                cleanser.drop(case.path, reason, str(error))
    cleanser.refuse_unknown_masks()

    examples = [example for example in examples if example.fingerprint not in cleanser.disputed]
    seen = sources_of(case.path for case in all_cases)
    return ExampleSet(_with_items(examples, images), cleanser.dropped, seen, bits)


def with_good_label(example: Example, labels: Sequence[str]) -> Example:
    """A classifier's own word for good surface may be another, such as `ok`."""
    if example.label != GOOD:
        return example
    good_labels = [label for label in labels if is_good_folder(label)] or [GOOD]
    in_path = [name for name in reversed(example.path.parts) if name in good_labels]
    return replace(example, label=(in_path or good_labels)[0])


def balanced_odds(examples: Sequence[Example]) -> NDArray[np.float64]:
    """The paper's balancing, as odds: equal for each class, and within it for each folder, real or generated."""
    groups = [(example.label, example.source, example.generated) for example in examples]
    group_sizes = Counter(groups)
    groups_in_class = Counter(label for label, _, _ in group_sizes)
    class_count = len(groups_in_class)
    return np.array(
        [
            1 / (class_count * groups_in_class[example.label] * group_sizes[group])
            for example, group in zip(examples, groups, strict=True)
        ]
    )


def _reading_order(case: Case) -> tuple[bool, list[str]]:
    """Good scans come last, because their windows take the defects' sizes."""
    padded_path = [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in case.path.parts]
    return case.kind == GOOD, padded_path


def _check_labels_and_size(found: Sequence[Case]) -> None:
    labels = {case.kind: case.path for case in found if case.kind != LOOSE}
    if not labels:
        raise FlawlineError("no image is in a class's folder: expected DIR/CLASS/image.png")
    if len(found) > MAX_IMAGES or len(labels) > MAX_LABELS:
        limits = f"{MAX_IMAGES:,} images and {MAX_LABELS} classes"
        raise FlawlineError(f"there are {len(found):,} images in {len(labels)} classes, and the limit is {limits}")
    for label, path in labels.items():
        if label.lower() == UNKNOWN or len(label) > MAX_LABEL_LENGTH or not label.isprintable():
            raise FlawlineError(
                f"the folder of {str(path)!a} needs another name: a label is up to {MAX_LABEL_LENGTH} "
                f'printable characters, and "{UNKNOWN}" is what an unsure classifier says'
            )


class _PatchCutter:
    """Cuts the images of one folder into examples. Good scans get windows of the sizes that its defects have had."""

    def __init__(self, source: int, side: int) -> None:
        self._source, self._side = source, side
        self._defect_sides_px = list[int]()

    def examples_of(self, case: Case, grey: Pixels, identity: str) -> list[Example]:
        return [
            Example(
                patch=fit_patch(window, self._side),
                label=case.kind,
                mask=None if mask is None else _fit_mask(mask, self._side),
                side_px=min(window.shape),
                path=case.path,
                fingerprint=identity,
                source=self._source,
                generated=is_generated(case.path),
            )
            for window, mask in self._windows(case, grey, identity)
        ]

    def _windows(self, case: Case, grey: Pixels, identity: str) -> Iterator[tuple[Pixels, Bools | None]]:
        mask = read_mask(case, grey.shape)
        if case.kind == GOOD and self._defect_sides_px and not is_generated(case.path):
            # Seeded by the image, so that every run cuts the same windows.
            rng = np.random.default_rng(int(identity, 16))
            for side in rng.choice(self._defect_sides_px, _GOOD_WINDOWS).tolist():
                y, x = rng.integers(grey.shape).tolist()
                point = Defect(x, y, 0, 0, 0, 0)
                yield grey[window_round(point, min(side, *grey.shape), grey.shape)], None
        elif case.kind == GOOD or mask is None:
            yield grey, None
        elif is_generated(case.path):
            yield grey, mask
        else:
            for defect in _largest_defects(mask):
                window = defect_window(defect, grey.shape)
                self._defect_sides_px.append(len(window[0]))
                yield grey[window], mask[window]


def _largest_defects(mask: Bools) -> list[Defect]:
    """As many as the second stage names."""
    numbers, places = number_defects(mask), np.argwhere(mask)
    defects = []
    for number, area_px in Counter(numbers.tolist()).most_common(MAX_NAMED):
        own = places[numbers == number]
        (top, left), (bottom, right) = own.min(axis=0).tolist(), own.max(axis=0).tolist()
        defects.append(Defect(left, top, right - left + 1, bottom - top + 1, area_px, 1))
    return defects


def _fit_mask(mask: Bools, side: int) -> Bools | None:
    """None where no mark is left in the patch."""
    cover = fit_patch(mask * np.uint8(255), side)
    # A hairline covers no whole pixel of a patch that has shrunk.
    return cover > cover.max() // 2 if cover.any() else None


def _with_items(examples: Sequence[Example], images: Mapping[str, ImageTraits]) -> list[Example]:
    """`images` are by fingerprint. Items are numbered within each class."""
    real_by_label = defaultdict[str, dict[str, ImageTraits]](dict)
    for example in examples:
        if not example.generated:
            real_by_label[example.label][example.fingerprint] = images[example.fingerprint]
    items = dict[str, int]()
    for real in real_by_label.values():
        items.update(zip(real, items_in_class(list(real.values())), strict=True))
    return [replace(example, item=items.get(example.fingerprint, 0)) for example in examples]
