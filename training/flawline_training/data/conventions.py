"""What the names of folders and files mean, as people, labelling tools and public data sets choose them."""

import re
from collections.abc import Iterable

from flawline.images import is_image_name

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
_FILLERS = {"image", "images", "img", "imgs", "jpeg", "scan", "scans", "sample", "samples", "part", "parts", "data"}
_FILLERS |= {"rgb"}
_GOOD = {"good", "ok", "okay", "normal", "nominal", "pass", "passed", "accepted", "clean", "intact", "flawless"}
_GOOD |= {"healthy", "defectfree", "nodefect", "nodefects", "nondefect", "nondefective", "io", "gut"}
_NEARLY_GOOD = {"good", "ok", "normal", "free", "negative", "positive"}
_NEGATIONS = {"not", "no", "non", "nicht", "n"}
_DEFECTIVE = {"bad", "ko", "nok", "ng", "nio", "notok", "notgood", "nogood", "fail", "failed", "reject", "rejects"}
_DEFECTIVE |= {"rejected", "defect", "defects", "defective", "anomaly", "anomalies", "anomalous", "abnormal", "scrap"}
_TRUTH = {"groundtruth", "groundtruths", "gt", "gts", "truth", "mask", "masks", "label", "labels", "annotation"}
_TRUTH |= {"annotations", "ann", "seg", "segmentation", "segmentations", "segmentationclass", "segmentationobject"}
_TRUTH |= {"gtmask", "gtmasks", "segmask", "segmasks", "segmentationmasks", "binarymasks", "labelmasks"}

_MASK_WORD = r"(?:(?:gt|seg)[-_. ])?(?:masks?|gt|ground_?truth|truth|labels?|seg|segmentation|ann|annotation)"
_MASK_AFFIX = re.compile(rf"[-_. ]{_MASK_WORD}(?:[-_ ]?\d\d?)?$|^{_MASK_WORD}(?:[-_. ]|$)", re.IGNORECASE)
_SCAN_WORD = "(?:image|img|scan|rgb|raw)"
_SCAN_AFFIX = re.compile(rf"(?:^|[-_. ]){_SCAN_WORD}$|^{_SCAN_WORD}[-_. ]", re.IGNORECASE)
MASK_SUFFIX = "_mask"
"""The one that Flawline writes. Any other may also be part of a scan's name."""


def split_of(folders: Iterable[str]) -> str | None:
    """`train`, `test` or `val`, if one of the folders' names says so."""
    for name in folders:
        if _is_layout_folder(name) or is_mask_folder(name):
            for word in _words(name):
                if word in _SPLITS:
                    return _SPLITS[word]
    return None


def own_folders(folders: Iterable[str]) -> tuple[str, ...]:
    """Those that name a kind or an item, and not a split or a type of file."""
    return tuple(name for name in folders if not _is_layout_folder(name))


def is_mask_folder(name: str) -> bool:
    return _meaning(name) in _TRUTH


def is_good_folder(name: str) -> bool:
    return _meaning(name) in _GOOD


def is_defective_folder(name: str) -> bool:
    return _meaning(name) in _DEFECTIVE


def may_be_good_folder(name: str) -> bool:
    """Such as `ok_front` or `negative`."""
    words = {word.rstrip("s0123456789") for word in _words(name)}
    return bool(words & _NEARLY_GOOD) and not words & _NEGATIONS


def negates_a_kind(name: str, kinds: Iterable[str]) -> bool:
    """Such as `no_crack` beside `crack`."""
    first, *rest = _words(name) or [""]
    return first in {*_NEGATIONS, "without"} and any(rest == _words(kind) for kind in kinds)


def has_mask_name(stem: str) -> bool:
    return bool(_MASK_AFFIX.search(stem))


def scan_names_for_mask(stem: str) -> list[str]:
    """The names of the scans to which a mask could belong, the surest first."""
    bare = _MASK_AFFIX.sub("", stem, count=1)
    stems = [stem.removesuffix(MASK_SUFFIX), bare, stem]
    # Some tools add to the scan's whole name, as in 1.bmp.png.
    stems += [name.rpartition(".")[0] for name in stems if is_image_name(name)]
    return list(dict.fromkeys(stems))


def mask_names_for_scan(stem: str) -> list[str]:
    """Less the word for a mask: `1_image` goes with `1_mask`, and `image` with `mask`."""
    return list(dict.fromkeys([stem, _SCAN_AFFIX.sub("", stem, count=1)]))


def _is_layout_folder(name: str) -> bool:
    words = _words(name)
    return bool(words) and all(word in _FILLERS or word in _SPLITS for word in words)


def _meaning(name: str) -> str:
    """The same for `NoDefect_images` and `no defect`."""
    return "".join(word for word in _words(name) if word not in _FILLERS and word not in _SPLITS)


def _words(name: str) -> list[str]:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=JPEG)(?=I)", " ", name)
    return re.findall(r"[^\W_]+", parted.lower())
