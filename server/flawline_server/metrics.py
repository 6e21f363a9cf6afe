"""What Prometheus scrapes. A client can add only a bounded number of label values: the names of its lines."""

import collections
import re
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector, Summary

from flawline.classification import GOOD, UNKNOWN, Classification, ClassifierInfo
from flawline.errors import Cause
from flawline.result import ModelInfo, Result, Verdict
from flawline.scan import CYCLE_S, TARGET_S
from flawline.wire import GatewayCause

TOTAL = "total"
MAX_LINES = 32
_UNNAMED, _OTHER = "unnamed", "other"
_BUCKETS_S = (
    *(0.0005, 0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.025, 0.03, 0.04, 0.05, 0.075, 0.1),
    *(TARGET_S, 0.25, CYCLE_S, 0.75, 1, 2.5),
)


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def histogram(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(f"flawline_{name}", text, labels, buckets=_BUCKETS_S, registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"flawline_{name}", text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"flawline_{name}", text, labels, registry=registry)

        ProcessCollector(registry=registry)
        by_line = "model", "line"
        self._latency = histogram(
            "part_latency_seconds", "From the last strip to the verdict or the deadline.", *by_line
        )
        self._stages = histogram(
            "stage_duration_seconds", "The time that a part spent in each stage.", *by_line, "stage"
        )
        self._late = counter("parts_over_target", "Parts whose latency was over the target.", *by_line)
        self._parts = counter("parts", "Results, by verdict.", *by_line, "verdict")
        self._errors = counter("errors", "ERROR results, by cause.", *by_line, "cause")
        self._defects = counter("defects", "The defects of NOK parts, by kind.", *by_line, "kind")
        self.unnamed = counter("parts_unnamed", "NOK parts whose second stage failed or had no time.", "model")
        self._patches = counter("patches", "Patches that clients had classified.", "model", "label")
        self._score = Summary("flawline_ok_score", "The scores of OK parts.", by_line, registry=registry)
        self._brightness = Summary("flawline_brightness", "The mean grey levels of scans.", by_line, registry=registry)
        self._focus = Summary("flawline_focus", "Sharpness. 1 is usual in training.", by_line, registry=registry)
        self._threshold = gauge("threshold", "The score above which a part is NOK.", "model")
        self._info = Info("flawline_model", "The models being served.", ["model"], registry=registry)
        gauge("latency_target_seconds", "The latency target.").set(TARGET_S)
        self.queue = gauge("queue_parts", "Parts that are arriving, waiting or being inspected.")
        self.swaps = counter("model_swaps", "Replaced model files.", "model", "outcome")
        self.stale = gauge("model_stale", "1 while a model's file is refused and an older one serves.", "model")
        self.journal_losses = counter("journal_losses", "What the journal could not store.", "what")
        self.journal_failing = gauge("journal_failing", "1 if its latest write failed.")
        self.journal_replaced = counter("journal_replaced", "Times that its database was moved, deleted or replaced.")
        self.unconfirmed = counter("parts_unconfirmed", "Results of which no gateway said in time what the PLC saw.")
        self.journal_bytes = gauge("journal_scans_bytes", "The size of the kept scans.")
        self._lines = {_UNNAMED, _OTHER}
        self._started: set[tuple[str, str]] = set()
        self._kinds: dict[str, set[str]] = {}
        for what in ("record", "scan"):
            self.journal_losses.labels(what)

    def announce(self, model: ModelInfo | ClassifierInfo, kinds: Iterable[str] = ()) -> None:
        """`kinds` are the labels of a segmenter's classifier."""
        facts = "sha256", "backend", "device", "precision", "architecture"
        self._info.labels(model.name).info({fact: getattr(model, fact) for fact in facts})
        self.stale.labels(model.name).set(0)
        for outcome in ("swapped", "refused"):
            self.swaps.labels(model.name, outcome)
        if isinstance(model, ModelInfo):
            self._threshold.labels(model.name).set(model.threshold)
            self.unnamed.labels(model.name)
            self._kinds[model.name] = {*kinds, UNKNOWN} - {GOOD}
            # Each line starts its series again, with these kinds.
            self._started.clear()
            self._start(model.name, _UNNAMED)

    def record_patches(self, model: str, found: Iterable[Classification]) -> None:
        for label, count in collections.Counter(patch.label for patch in found).items():
            self._patches.labels(model, label).inc(count)

    def record(self, result: Result, line: str, cause: GatewayCause | None = None) -> None:
        """`cause` takes the place of the result's own."""
        labels = result.model, self._line_label(line)
        self._start(*labels)
        self._parts.labels(*labels, result.verdict).inc()
        if result.cause is not None:
            self._errors.labels(*labels, cause or result.cause).inc()
        if result.verdict is Verdict.NOK:
            named = [defect.kind for defect in result.defects if defect.kind not in (None, UNKNOWN)]
            for kind in named:
                self._defects.labels(*labels, kind).inc()
            self._defects.labels(*labels, UNKNOWN).inc(result.defect_count - len(named))
        if result.verdict is Verdict.OK:
            self._score.labels(*labels).observe(result.score)
        if result.brightness is not None:
            self._brightness.labels(*labels).observe(result.brightness)
        if result.focus is not None:
            self._focus.labels(*labels).observe(result.focus)
        # Leaving out a part that missed its deadline would make an overloaded server look fast.
        if result.cause not in (None, Cause.DEADLINE) or TOTAL not in result.timings_ms:
            return
        for stage, duration_ms in result.timings_ms.items():
            (self._latency.labels(*labels) if stage == TOTAL else self._stages.labels(*labels, stage)).observe(
                duration_ms / 1000
            )
        if result.timings_ms[TOTAL] / 1000 > TARGET_S:
            self._late.labels(*labels).inc()

    def _line_label(self, line: str) -> str:
        if len(self._lines) < MAX_LINES + 2 and re.fullmatch(r"[\w .:/-]{1,64}", line):
            self._lines.add(line)
        return line if line in self._lines else _OTHER if line else _UNNAMED

    def _start(self, model: str, line: str) -> None:
        """A counter that first appears at 1 hides that first event from `rate`."""
        if (labels := (model, line)) not in self._started:
            self._started.add(labels)
            self._latency.labels(*labels)
            self._late.labels(*labels)
            for verdict in Verdict:
                self._parts.labels(*labels, verdict)
            for cause in (*Cause, *GatewayCause):
                self._errors.labels(*labels, cause)
            for kind in self._kinds.get(model, ()):
                self._defects.labels(*labels, kind)
