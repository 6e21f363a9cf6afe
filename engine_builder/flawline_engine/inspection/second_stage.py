"""Naming the defects of a part that has already been rejected."""

import itertools
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from flawline.classification import GOOD, UNKNOWN
from flawline.patches import defect_window
from flawline.result import Defect, Result, Section
from flawline.scan import Pixels
from flawline_engine.inspection.classifier import Classifier

MAX_NAMED = 32
"""The weaker defects of a part stay unknown, so that the time has a bound."""
NAMING = "naming"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Judged(Section):
    """A part or a web's section that has its verdict."""

    windows: Callable[[], Sequence[Pixels]]
    """Gives the pictures from which its defects are named."""

    @property
    def needs_names(self) -> bool:
        """Whether it has defects, and its model a classifier."""
        return bool(self.result.defects and self.result.defects[0].kind)


def cut_windows(defects: Iterable[Defect], scan: Pixels) -> list[Pixels]:
    """Copies, for the defects that get a name."""
    return [scan[defect_window(defect, scan.shape)] for defect in itertools.islice(defects, MAX_NAMED)]


def name_defects(classifier: Classifier, judged: Judged) -> Result:
    """The same result, with its defects' kinds and confidences. If the classifier fails, they stay unknown."""
    result, started = judged.result, time.perf_counter()
    try:
        answers = classifier.classify(judged.windows())
    except Exception as error:
        _log.warning("Part %r: its defects could not be named: %s", result.part_id, error)
        return result
    # A rejected part's defect that is called good would invite a client to overrule the verdict.
    named = [
        replace(defect, kind=UNKNOWN, confidence=None)
        if found.label == GOOD or found.error
        else replace(defect, kind=found.label, confidence=found.confidence)
        for defect, found in zip(result.defects, answers, strict=False)
    ]
    timings_ms = {**result.timings_ms, NAMING: 1000 * (time.perf_counter() - started)}
    return replace(result, defects=(*named, *result.defects[len(named) :]), timings_ms=timings_ms)
