"""What Prometheus scrapes. Label values come from the server alone, never from a client."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from flawline.errors import Cause
from flawline.result import ModelInfo, Result, Verdict
from flawline.scan import CYCLE_S, TARGET_S

TOTAL = "total"
_BUCKETS_S = (
    *(0.0005, 0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.025, 0.03, 0.04, 0.05, 0.075, 0.1),
    *(TARGET_S, 0.25, CYCLE_S, 0.75, 1, 2.5),
)
_CLIENT_CAUSES = Cause.UNREADABLE_FILE, Cause.CONNECTION, Cause.UNSPECIFIED


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        ProcessCollector(registry=registry)
        self._latency = Histogram(
            "flawline_part_latency_seconds",
            "From the arrival of a part's last strip to its verdict, or to its missed deadline.",
            ["model"],
            buckets=_BUCKETS_S,
            registry=registry,
        )
        self._stages = Histogram(
            "flawline_stage_duration_seconds",
            "The time that an inspected part spent in each stage.",
            ["model", "stage"],
            buckets=_BUCKETS_S,
            registry=registry,
        )
        self._late = Counter(
            "flawline_parts_over_target",
            "Parts whose latency was over the target.",
            ["model"],
            registry=registry,
        )
        self._parts = Counter("flawline_parts", "Results, by verdict.", ["model", "verdict"], registry=registry)
        self._errors = Counter("flawline_errors", "ERROR results, by cause.", ["model", "cause"], registry=registry)
        self.queue = Gauge(
            "flawline_queue_parts", "Parts that are arriving, waiting or being inspected.", registry=registry
        )
        Gauge("flawline_latency_target_seconds", "The latency target.", registry=registry).set(TARGET_S)
        self._threshold = Gauge(
            "flawline_threshold", "The score above which a part is NOK.", ["model"], registry=registry
        )
        self._info = Info("flawline_model", "The models being served.", ["model"], registry=registry)
        self.swaps = Counter("flawline_model_swaps", "Replaced model files.", ["model", "outcome"], registry=registry)
        self.stale = Gauge(
            "flawline_model_stale",
            "1 while a model's file is refused and an older one serves.",
            ["model"],
            registry=registry,
        )
        self.journal_losses = Counter(
            "flawline_journal_losses", "What the journal could not store.", ["what"], registry=registry
        )
        self.journal_failing = Gauge("flawline_journal_failing", "1 if its latest write failed.", registry=registry)
        self.journal_bytes = Gauge("flawline_journal_scans_bytes", "The size of the kept scans.", registry=registry)
        # A counter that first appears at 1 hides that first event from `rate`.
        self._errors.labels("", Cause.UNKNOWN_MODEL)
        for what in ("record", "scan"):
            self.journal_losses.labels(what)

    def announce(self, model: ModelInfo) -> None:
        facts = "sha256", "backend", "device", "precision", "architecture"
        self._info.labels(model.name).info({fact: getattr(model, fact) for fact in facts})
        self._threshold.labels(model.name).set(model.threshold)
        self.stale.labels(model.name).set(0)
        self._latency.labels(model.name)
        self._late.labels(model.name)
        for outcome in ("swapped", "refused"):
            self.swaps.labels(model.name, outcome)
        for verdict in Verdict:
            self._parts.labels(model.name, verdict)
        for cause in set(Cause).difference(_CLIENT_CAUSES):
            self._errors.labels(model.name, cause)

    def record(self, result: Result) -> None:
        self._parts.labels(result.model, result.verdict).inc()
        if result.cause is not None:
            self._errors.labels(result.model, result.cause).inc()
        # Leaving out a part that missed its deadline would make an overloaded server look fast.
        if result.cause not in (None, Cause.DEADLINE) or TOTAL not in result.timings_ms:
            return
        for stage, duration_ms in result.timings_ms.items():
            if stage != TOTAL:
                self._stages.labels(result.model, stage).observe(duration_ms / 1000)
        latency_s = result.timings_ms[TOTAL] / 1000
        self._latency.labels(result.model).observe(latency_s)
        if latency_s > TARGET_S:
            self._late.labels(result.model).inc()
