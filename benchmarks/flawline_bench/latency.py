"""Timing parts at the client."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from flawline import wire
from flawline.errors import FlawlineError
from flawline.result import Result
from flawline.scan import CYCLE_S, TARGET_S, Pixels, Strip, format_of
from flawline.v1 import inspection_pb2 as pb
from flawline_client import Client
from flawline_client.connection import Connection

STAGES = "receive", "queue", "check", "engine", "defects"
STRIP_LINES = 128
_WARM_UP_PARTS = 3

Timed = tuple[Result, float]
"""A result, and the ms from holding the last line to holding the verdict and the mask as an array."""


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
    def of(cls, name: str, timed: Sequence[Timed], seconds: float, *, whole: bool) -> "Run":
        latencies_ms = [ms for _, ms in timed]
        p50, p95, p99, highest = np.percentile(latencies_ms, [50, 95, 99, 100]).tolist()
        stages = {stage: float(np.median([result.timings_ms[stage] for result, _ in timed])) for stage in STAGES}
        outside = float(np.median([ms - result.timings_ms["engine"] for result, ms in timed])) if whole else None
        late = sum(ms > 1000 * TARGET_S for ms in latencies_ms)
        return cls(name, p50, p95, p99, highest, len(timed) / seconds, late, stages, outside, latencies_ms)


def send_whole(client: Client, pixels: Pixels, part_id: str | None = None) -> Timed:
    started = time.perf_counter()
    return _stopped(started, client.inspect(pixels, part_id))


def send_unary(connection: Connection, model: str, deadline_ms: int, pixels: Pixels) -> Timed:
    call = connection.channel.unary_unary(f"/{wire.SERVICE}/Inspect", bytes, pb.InspectResponse.FromString)
    started, header = time.perf_counter(), pb.Strip(model=model, deadline_ms=deadline_ms)
    response = call(wire.encode_request(header, Strip(0, format_of(pixels), pixels)), timeout=60)
    return _stopped(started, wire.decode_result(response.result))


def send_at_camera_pace(client: Client, pixels: Pixels, part_id: str | None = None) -> Timed:
    """The scan takes most of a cycle, and the clock starts when its last line is due."""
    began, scan_s = time.perf_counter(), 0.96 * CYCLE_S

    def camera() -> Iterator[Pixels]:
        for top in range(0, len(pixels), STRIP_LINES):
            _sleep_until(began + scan_s * min(1, (top + STRIP_LINES) / len(pixels)))
            yield pixels[top : top + STRIP_LINES]

    return _stopped(began + scan_s, client.inspect_strips(camera(), part_id))


def feed(
    send: Callable[[Pixels], Timed], scans: Sequence[Pixels], parts: int, cycle_s: float, tick: Callable[[], None]
) -> tuple[list[Timed], float]:
    """Each part's timing, and the seconds that all took. A `cycle_s` of zero sends them back to back."""
    for _ in range(_WARM_UP_PARTS):
        send(scans[0])
    timed, started = [], time.perf_counter()
    for index in range(parts):
        _sleep_until(started + index * cycle_s)
        result, latency_ms = send(scans[index % len(scans)])
        # A mask as an array is as large as its scan.
        del result.__dict__["mask"]
        timed.append((result, latency_ms))
        tick()
    return timed, max(time.perf_counter() - started, parts * cycle_s)


def _stopped(started: float, result: Result) -> Timed:
    if result.mask is None:
        raise FlawlineError(f"a part could not be inspected: {result.error}")
    return result, 1000 * (time.perf_counter() - started)


def _sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.perf_counter()))
