"""`make bench-wide`: the commands, sizes and extreme scans that the headline figures leave out."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from flawline.errors import FlawlineError
from flawline.images import find_images, read_scan, write_image
from flawline.scan import CYCLE_S, Pixels
from flawline_bench.hardware import describe_machine
from flawline_bench.latency import feed
from flawline_bench.variants import write_resized_demo
from flawline_client import Client
from flawline_engine.allocator import keep_freed_memory
from flawline_launcher.processes import FLAWLINE, running_server
from flawline_launcher.sending import STRIP_ROWS, send_whole
from flawline_synth.parts import Split, make_part

_SCANS, _PARTS, _SPECKS, _WEB_SCANS = 24, 9, 10_000, 40
Row = tuple[str, str]


def main() -> None:
    keep_freed_memory()
    print(f"{describe_machine()}\n\n| Case | Time |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for cases in (_commands, _scans):
            for row in cases(Path(folder)):
                print(f"| {' | '.join(row)} |", flush=True)


def median_seconds(work: Callable[[], object], runs: int = 1) -> float:
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def command_seconds(*arguments: object, runs: int = 1) -> float:
    def run() -> None:
        done = subprocess.run([*FLAWLINE, *map(str, arguments)], capture_output=True, text=True, check=False)
        if done.returncode > 1:
            raise FlawlineError(done.stdout + done.stderr)

    return median_seconds(run, runs)


def _commands(folder: Path) -> Iterator[Row]:
    data, each = folder / "data", _SCANS // 2
    yield "`flawline --version`", f"{command_seconds('--version', runs=5):.2f} s"
    yield f"`synth`, {3 * each} scans", f"{command_seconds('synth', data, '--good', each, '--defective', each):.1f} s"
    paths = find_images(data / "test")
    start_s = command_seconds("inspect", paths[0], "--model", "demo", runs=5)
    yield "`inspect`, one PNG file", f"{start_s:.2f} s"
    for suffix in ("png", "bmp", "tiff"):
        for number, path in enumerate(paths):
            write_image(folder / suffix / f"{number}.{suffix}", read_scan(path))
        seconds = command_seconds("inspect", folder / suffix, "--model", "demo", runs=3)
        yield f"`inspect`, each further {suffix.upper()} file", f"{1000 * (seconds - start_s) / (_SCANS - 1):.0f} ms"
    yield f"`evaluate`, {_SCANS} scans", f"{command_seconds('evaluate', 'demo', data):.1f} s"


def _scans(folder: Path) -> Iterator[Row]:
    good = make_part(0, Split.GOOD, 0).pixels
    rng, specked, mottled = np.random.default_rng(0), good.copy(), good.copy()
    for y, x in rng.integers(np.subtract(good.shape, 4), size=(_SPECKS, 2)):
        specked[y : y + 4, x : x + 4] //= 2
    blots = (rng.random((len(good) // 8 + 1, good.shape[1] // 8 + 1)) < 0.3).repeat(8, axis=0).repeat(8, axis=1)
    mottled[blots[: len(good), : good.shape[1]]] //= 2
    with running_server("demo") as server, Client(server.address, deadline_ms=10_000, replay=True) as client:
        for name, scan in (("A good scan", good), (f"{_SPECKS:,} specks", specked), ("Defective all over", mottled)):
            yield name, f"{_median_ms(client, scan):.1f} ms"
        strips = np.array_split(good, len(good) // STRIP_ROWS) * _WEB_SCANS
        inspected: list[int] = []
        seconds = median_seconds(lambda: inspected.extend(section.lines for section in client.inspect_web(strips)))
        yield "An endless web", f"{sum(inspected) / seconds:,.0f} lines a second"
    large = np.pad(good, ((0, 7211), (0, 3016)), mode="symmetric")
    for scan in (good[:200, 600:800], large):
        model = write_resized_demo(folder / "resized.onnx", scan)
        with running_server(str(model)) as server, Client(server.address, deadline_ms=10_000) as client:
            yield (
                f"{scan.shape[1]}×{len(scan)} px",
                f"{_median_ms(client, scan):.1f} ms, in {server.peak_mb() or 0:.0f} MB",
            )


def _median_ms(client: Client, scan: Pixels) -> float:
    timed, _ = feed(lambda pixels: send_whole(client, pixels), [scan], _PARTS, CYCLE_S, lambda: None)
    return statistics.median(ms for _, ms in timed)


if __name__ == "__main__":
    main()
