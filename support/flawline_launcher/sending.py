"""Sending a scan as a camera would, and timing its answer."""

import time
from collections.abc import Iterator

from flawline.errors import FlawlineError
from flawline.result import Result
from flawline.scan import CYCLE_S, Pixels
from flawline_client import Client

STRIP_ROWS = 128

Timed = tuple[Result, float]
"""A result, and the ms from holding the last line to holding the verdict and the mask as an array."""


def send_whole(client: Client, pixels: Pixels, part_id: str | None = None) -> Timed:
    started = time.perf_counter()
    return stop_clock(started, client.inspect(pixels, part_id))


def send_at_camera_pace(client: Client, pixels: Pixels, part_id: str | None = None) -> Timed:
    """The scan takes most of a cycle, and the clock starts when its last line is due."""
    began, scan_s = time.perf_counter(), 0.96 * CYCLE_S

    def camera() -> Iterator[Pixels]:
        for top in range(0, len(pixels), STRIP_ROWS):
            sleep_until(began + scan_s * min(1, (top + STRIP_ROWS) / len(pixels)))
            yield pixels[top : top + STRIP_ROWS]

    return stop_clock(began + scan_s, client.inspect_strips(camera(), part_id))


def stop_clock(started: float, result: Result) -> Timed:
    if result.mask is None:
        raise FlawlineError(f"a part could not be inspected: {result.error}")
    return result, 1000 * (time.perf_counter() - started)


def sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.perf_counter()))
