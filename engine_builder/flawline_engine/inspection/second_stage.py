"""Naming the defects of a part that has already been rejected."""

import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from flawline.classification import GOOD, UNKNOWN
from flawline.patches import defect_window
from flawline.result import Defect, Result
from flawline.scan import Pixels
from flawline_engine.inspection.classifier import Classifier

MAX_NAMED = 32
"""The weaker defects of a part stay unknown, so that the time has a bound."""
NAMING = "naming"


def cut_windows(defects: Iterable[Defect], scan: Pixels) -> list[Pixels]:
    """Copies, for the defects that get a name."""
    return [scan[defect_window(defect, scan.shape)] for defect in itertools.islice(defects, MAX_NAMED)]


def name_defects(classifier: Classifier, result: Result, windows: Sequence[Pixels]) -> Result:
    """The same result, but for its defects' kinds and confidences."""
    started = time.perf_counter()
    # A rejected part's defect that is called good would invite a client to overrule the verdict.
    named = [
        replace(defect, kind=UNKNOWN, confidence=None)
        if found.label == GOOD or found.error
        else replace(defect, kind=found.label, confidence=found.confidence)
        for defect, found in zip(result.defects, classifier.classify(windows), strict=False)
    ]
    timings_ms = {**result.timings_ms, NAMING: 1000 * (time.perf_counter() - started)}
    return replace(result, defects=(*named, *result.defects[len(named) :]), timings_ms=timings_ms)
