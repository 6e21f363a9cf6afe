"""The paper's aggregation and balancing: from folders of images, in any format and size, to labelled patches."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from flawline.classification import GOOD, UNKNOWN
from flawline.errors import Cause, FlawlineError, PartError
from flawline.images import read_ahead, settle_bits
from flawline.mask import Bools
from flawline.patches import PATCH_PX, defect_window, fit_patch, window_round
from flawline.result import Defect
from flawline.scan import Pixels, fingerprint, to_grey
from flawline_engine.inspection.second_stage import MAX_NAMED
from flawline_training.data.cleansing import Cleanser, Dropped
from flawline_training.data.conventions import is_good_folder
from flawline_training.data.dataset import read_mask
from flawline_training.data.items import STRICT, TOLERANT, Pattern
from flawline_training.data.layout import LOOSE, Case, cases
from flawline_training.data.provenance import is_generated, sources_of
from flawline_training.evaluation.matching import join_marks

MAX_IMAGES, MAX_LABELS, MAX_LABEL_LENGTH = 50_000, 100, 64
_LIKENESSES = TOLERANT, STRICT
_GOOD_WINDOWS = 4
_LARGEST_ITEM = 12
"""More images than this, and over a fifth of their class, share a design or a material, and not an item."""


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
    listed = [sorted(cases(folder, folder), key=_order) for folder in folders]
    _check(everything := list(itertools.chain(*listed)))
    bits = settle_bits([case.path for case in everything], bits)
    cleanser, examples, patterns = Cleanser(everything), list[Example](), dict[str, list[Pattern]]()
    for source, found in enumerate(listed):
        sides = list[int]()
        for case, reading in zip(found, read_ahead([case.path for case in found], bits), strict=True):
            try:
                grey = to_grey(reading.result())
                if cleanser.admits(case, grey, identity := fingerprint(grey)):
                    made = [
                        Example(*_fitted(window, case.kind, mask, side), case.path, identity, source)
                        for window, mask in _windows(case, grey, identity, sides)
                    ]
                    examples += [replace(example, generated=is_generated(case.path)) for example in made]
                    patterns[identity] = [likeness.pattern_of(grey) for likeness in _LIKENESSES]
            except PartError as error:
                cleanser.drop(case.path, "blank" if error.cause is Cause.IMPLAUSIBLE_SCAN else "unreadable", str(error))
    cleanser.refuse_unknown_masks()
    examples = [example for example in examples if example.fingerprint not in cleanser.disputed]
    seen = sources_of(case.path for case in everything)
    subfolders = {case.path: case.subfolder for case in everything}
    return ExampleSet(_with_items(examples, patterns, subfolders), cleanser.dropped, seen, bits)


def relabelled(example: Example, labels: Sequence[str]) -> Example:
    """A classifier's own word for good surface may be another, such as `ok`."""
    if example.label != GOOD:
        return example
    words = [label for label in labels if is_good_folder(label)] or [GOOD]
    return replace(example, label=next((name for name in example.path.parts[::-1] if name in words), words[0]))


def balanced_odds(examples: Sequence[Example]) -> NDArray[np.float64]:
    """The paper's balancing, as odds: equal for each class, and within it for each folder, real or generated."""
    groups = [(example.label, example.source, example.generated) for example in examples]
    sizes = Counter(groups)
    shares = Counter(label for label, _, _ in sizes)
    return np.array([1 / (len(shares) * shares[group[0]] * sizes[group]) for group in groups])


def _order(case: Case) -> tuple[bool, list[str]]:
    """Good scans come last, because their windows take the defects' sizes."""
    return case.kind == GOOD, [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in case.path.parts]


def _check(found: Sequence[Case]) -> None:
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


def _windows(case: Case, grey: Pixels, identity: str, sides: list[int]) -> Iterator[tuple[Pixels, Bools | None]]:
    """`sides` gathers those of the defects' windows."""
    mask = read_mask(case, grey.shape)
    if case.kind == GOOD and sides and not is_generated(case.path):
        rng = np.random.default_rng(int(identity, 16))
        for side in rng.choice(sides, _GOOD_WINDOWS).tolist():
            y, x = rng.integers(grey.shape).tolist()
            yield grey[window_round(Defect(x, y, 0, 0, 0, 0), min(side, *grey.shape), grey.shape)], None
    elif case.kind == GOOD or mask is None:
        yield grey, None
    elif is_generated(case.path):
        yield grey, mask
    else:
        for defect in _defects(mask):
            window = defect_window(defect, grey.shape)
            sides.append(len(window[0]))
            yield grey[window], mask[window]


def _defects(mask: Bools) -> list[Defect]:
    """The largest."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    marks = np.ascontiguousarray(mask[top : top + height, left : left + width])
    regions = join_marks(marks)[1] * marks
    defects = []
    for number, area_px in Counter(regions[marks].tolist()).most_common(MAX_NAMED):
        x, y, across, down = cv2.boundingRect((regions == number).view(np.uint8))
        defects.append(Defect(left + x, top + y, across, down, area_px, 1))
    return defects


def _fitted(window: Pixels, label: str, mask: Bools | None, side: int) -> tuple[Pixels, str, Bools | None, int]:
    cover = None if mask is None else fit_patch(mask * np.uint8(255), side)
    # A hairline covers no whole pixel of a patch that has shrunk.
    marks = cover > cover.max() // 2 if cover is not None and cover.any() else None
    return fit_patch(window, side), label, marks, min(window.shape)


def _with_items(
    examples: Sequence[Example], patterns: dict[str, list[Pattern]], subfolders: dict[Path, Path | None]
) -> list[Example]:
    """An item is a subfolder of a class, or else a set of images that look alike, or else one image."""
    items: dict[str, int] = {}
    for label in {example.label for example in examples if not example.generated}:
        folders = {e.fingerprint: subfolders[e.path] for e in examples if e.label == label and not e.generated}
        groups: dict[str, list[object]] = {image: [folder] if folder else [] for image, folder in folders.items()}
        for index, likeness in enumerate(_LIKENESSES):
            looks = likeness.number_items([patterns[image][index] for image in groups]).tolist()
            for own, look in zip(groups.values(), looks, strict=True):
                own.append((index, look))
        sizes, most = Counter(itertools.chain(*groups.values())), max(_LARGEST_ITEM, len(groups) // 5)
        numbers: dict[object, int] = {}
        for image, own in groups.items():
            item = next((group for group in own if sizes[group] <= most), image)
            items[image] = numbers.setdefault(item, len(numbers))
    return [replace(example, item=items.get(example.fingerprint, 0)) for example in examples]
