"""The paper's cleansing: leaving out the images from which a classifier would learn something false."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2

from flawline.classification import GOOD
from flawline.scan import Pixels
from flawline_training.data.layout import LOOSE, Case
from flawline_training.data.masks import is_drawing, unknown_mask
from flawline_training.data.provenance import is_generated

_WHITE, _SATURATED_SHARE, _BLACK, _FLAT = 250, 0.99, 12, 2
_DRAWN_SHARE = 0.4


@dataclass(frozen=True)
class Dropped:
    path: str
    reason: str
    """blank, saturated, duplicate, disputed, unreadable, unsorted or unmasked."""
    detail: str


class Cleanser:
    def __init__(self, cases: Iterable[Case]) -> None:
        self._masked = {
            case.path.parent for case in cases if case.mask_paths and case.kind != GOOD and not is_generated(case.path)
        }
        self.dropped: list[Dropped] = []
        self.disputed: set[str] = set()
        """Fingerprints of images that were admitted, and then found in another class too."""
        self._first: dict[str, Case] = {}
        self._drawings = defaultdict[str, list[Path]](list)

    def admits(self, case: Case, grey: Pixels, fingerprint: str) -> bool:
        if fault := self._misplaced(case) or _fault(grey):
            self.drop(case.path, *fault)
            return False
        first = self._first.setdefault(fingerprint, case)
        if first.kind != case.kind:
            if fingerprint not in self.disputed:
                self.drop(first.path, "disputed", f"the same image is {case.path}")
            self.disputed.add(fingerprint)
            self.drop(case.path, "disputed", f"the same image is {first.path}")
        elif first is not case:
            self.drop(case.path, "duplicate", f"it is a copy of {first.path}")
        elif is_drawing(grey):
            self._drawings[case.kind].append(case.path)
        return first is case

    def refuse_unknown_masks(self) -> None:
        """Masks whose names hide what they are make up half of a class, or a class of their own."""
        counts = Counter(case.kind for case in self._first.values())
        if sum(map(len, self._drawings.values())) > (1 - _DRAWN_SHARE) * counts.total():
            return
        for kind, paths in self._drawings.items():
            if len(paths) >= _DRAWN_SHARE * counts[kind]:
                raise unknown_mask(paths[0])

    def drop(self, path: Path, reason: str, detail: str) -> None:
        self.dropped.append(Dropped(str(path), reason, detail))

    def _misplaced(self, case: Case) -> tuple[str, str] | None:
        if case.kind == LOOSE:
            return "unsorted", "it is in no class's folder"
        if not case.mask_paths and case.path.parent in self._masked and not is_generated(case.path):
            return "unmasked", "others in its folder have masks, so it may be a whole scan"
        return None


def _fault(grey: Pixels) -> tuple[str, str] | None:
    """One small mark on a white or black surface is a picture of a defect, and stays."""
    darkest, brightest, _, _ = cv2.minMaxLoc(cv2.blur(grey, (3, 3)))
    if darkest > 128 and (white := (grey >= _WHITE).mean()) >= _SATURATED_SHARE:
        return "saturated", f"{white:.0%} of its pixels are white"
    if brightest <= _BLACK or brightest - darkest <= _FLAT:
        return "blank", f"its grey levels run from {darkest:.0f} to {brightest:.0f}"
    return None
