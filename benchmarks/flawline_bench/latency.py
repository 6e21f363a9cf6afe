"""Timing parts at the client."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from flawline import wire
from flawline.scan import TARGET_S, Pixels, Strip, format_of
from flawline.v1 import inspection_pb2 as pb
from flawline_client.connection import Connection
from flawline_launcher.sending import Timed, sleep_until, stop_clock

STAGES = "receive", "queue", "check", "engine", "defects"
_WARM_UP_PARTS = 3


@dataclass(frozen=True)
class Run:
    name: str
    p50_ms: float
    p95_ms: float
    p99_ms: float
    max_ms: float
    parts_per_s: float
    over_target: int
    stages_ms: dict[str, float]
    """Medians. The stages overlap, since work starts while strips are arriving."""
    outside_engine_ms: float | None
    """The median of latency less engine time. None where the engine worked before the last line."""
    latencies_ms: list[float]

    @classmethod
    def of(cls, name: str, timed: Sequence[Timed], seconds: float, *, whole: bool) -> Run:
        latencies_ms = [ms for _, ms in timed]
        p50, p95, p99, highest = np.percentile(latencies_ms, [50, 95, 99, 100]).tolist()
        stages = {stage: float(np.median([result.timings_ms[stage] for result, _ in timed])) for stage in STAGES}
        outside = float(np.median([ms - result.timings_ms["engine"] for result, ms in timed])) if whole else None
        late = sum(ms > 1000 * TARGET_S for ms in latencies_ms)
        return cls(name, p50, p95, p99, highest, len(timed) / seconds, late, stages, outside, latencies_ms)


def send_unary(connection: Connection, model: str, deadline_ms: int, pixels: Pixels) -> Timed:
    call = connection.channel.unary_unary(f"/{wire.SERVICE}/Inspect", bytes, pb.InspectResponse.FromString)
    started, header = time.perf_counter(), pb.Strip(model=model, deadline_ms=deadline_ms)
    response = call(wire.encode_request(header, Strip(0, format_of(pixels), pixels)), timeout=60)
    return stop_clock(started, wire.decode_result(response.result))


def feed(
    send: Callable[[Pixels], Timed], scans: Sequence[Pixels], parts: int, cycle_s: float, tick: Callable[[], None]
) -> tuple[list[Timed], float]:
    """Each part's timing, and the seconds that all took. A `cycle_s` of zero sends them back to back."""
    for _ in range(_WARM_UP_PARTS):
        send(scans[0])
    timed, started = [], time.perf_counter()
    for index in range(parts):
        sleep_until(started + index * cycle_s)
        result, latency_ms = send(scans[index % len(scans)])
        # A mask as an array is as large as its scan.
        del result.__dict__["mask"]
        timed.append((result, latency_ms))
        tick()
    return timed, max(time.perf_counter() - started, parts * cycle_s)
