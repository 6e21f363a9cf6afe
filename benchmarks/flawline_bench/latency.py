"""Timing parts at the client."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from flawline.errors import FlawlineError
from flawline.result import Result
from flawline.scan import CYCLE_S, TARGET_S, Pixels
from flawline_client import Client

STAGES = "receive", "queue", "check", "engine", "defects", "encode"
OUTSIDE = "client and wire"
_WARM_UP_PARTS = 3


@dataclass(frozen=True)
class Run:
    pixel_format: str
    pace: str
    p50_ms: float
    p95_ms: float
    p99_ms: float
    max_ms: float
    parts_per_s: float
    over_target: int
    stages_ms: dict[str, float]
    """Means, so that they add up."""
    latencies_ms: list[float]


def timed_inspection(client: Client, pixels: Pixels, part_id: str | None = None) -> tuple[Result, float]:
    """The result, and the ms from holding the scan to holding the verdict and the mask as an array."""
    started = time.perf_counter()
    result = client.inspect(pixels, part_id)
    if result.mask is None:
        raise FlawlineError(f"a part could not be inspected: {result.error}")
    return result, 1000 * (time.perf_counter() - started)


def measure(client: Client, scans: Sequence[Pixels], parts: int, paced: bool, tick: Callable[[], None]) -> Run:
    for _ in range(_WARM_UP_PARTS):
        timed_inspection(client, scans[0])
    latencies_ms, stages_ms = [], []
    started = time.perf_counter()
    for index in range(parts):
        if paced:
            time.sleep(max(0, started + (index + 1) * CYCLE_S - time.perf_counter()))
        result, latency_ms = timed_inspection(client, scans[index % len(scans)])
        latencies_ms.append(latency_ms)
        stages_ms.append([result.timings_ms[stage] for stage in STAGES])
        tick()
    parts_per_s = parts / (time.perf_counter() - started)
    means = dict(zip(STAGES, np.mean(stages_ms, axis=0).tolist(), strict=True))
    p50, p95, p99, highest = np.percentile(latencies_ms, [50, 95, 99, 100]).tolist()
    return Run(
        "Mono8" if scans[0].ndim == 2 else "RGB8",
        f"every {CYCLE_S} s" if paced else "back to back",
        p50,
        p95,
        p99,
        highest,
        parts_per_s,
        sum(latency_ms > 1000 * TARGET_S for latency_ms in latencies_ms),
        means | {OUTSIDE: float(np.mean(latencies_ms)) - sum(means.values())},
        latencies_ms,
    )
