"""What `flawline bench` measures."""

import datetime
import functools
import itertools
import json
import logging
import random
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flawline.errors import FlawlineError
from flawline.images import find_images, read_scan
from flawline.result import ModelInfo
from flawline.scan import CYCLE_S, TARGET_S, Pixels, to_grey, to_rgb
from flawline_bench.gpu_baseline import time_pytorch
from flawline_bench.hardware import describe_machine, library_versions
from flawline_bench.interfaces import browsing, time_gateway, time_open_inference
from flawline_bench.latency import Run, feed, send_unary
from flawline_bench.reference import time_reference
from flawline_bench.variants import write_random_paper
from flawline_client import Client
from flawline_client.connection import Connection
from flawline_engine.allocator import keep_freed_memory
from flawline_engine.backends import Backend
from flawline_engine.graph.specialise import specialise
from flawline_engine.model import DEMO, Model
from flawline_launcher.processes import running_server
from flawline_launcher.sending import Timed, send_at_camera_pace, send_whole
from flawline_net.tls import Tls
from flawline_synth import surface
from flawline_synth.parts import Split, make_part

WHOLE, COLOUR, STRIPS = "Mono8 every 0.5 s", "RGB8 every 0.5 s", "Mono8 strips at camera pace"
LINES, F32, PAPER = "8 lines sending strips", "Mono8 without bf16", "Mono8, `paper` model"
_SCANS, _LINES, _BACK_TO_BACK = 8, 8, 5
_DEADLINE_MS = 30_000
"""A slow part is to be timed, not refused."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    model: str | None
    server: str | None
    tls: Tls | None
    scans: Path | None
    parts: int
    backend: Backend
    lines_s: float
    variants: bool
    triton: str | None


@dataclass(frozen=True)
class BenchResults:
    date: str
    machine: str
    versions: dict[str, str]
    server: str
    model: ModelInfo
    scans: str
    target_ms: float
    reference_ms: float | None
    pytorch_ms: float | None
    triton_outside_ms: float | None
    open_inference_ms: float
    gateway_ms: tuple[float, float] | None
    """From a file to the PLC, and for reading the file alone."""
    server_peak_mb: float | None
    ready_s: float | None
    """Both None for a server that was already running."""
    runs: list[Run]


def run(plan: Plan, progress: Callable[[float], None]) -> BenchResults:
    if plan.server and (plan.variants or plan.triton):
        raise FlawlineError("--variants and --triton start servers of their own: leave out --server")
    keep_freed_memory()
    source, line_parts, runner = plan.model or DEMO, round(plan.lines_s / CYCLE_S), _Runner(plan, progress)
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folder = Path(temporary)
        own = None if plan.server else stack.enter_context(running_server(source, "--backend", plan.backend))
        address, name = (own.address, "") if own else (plan.server or "", plan.model or "")
        connect = functools.partial(
            Client, address, model=name, line="bench", deadline_ms=_DEADLINE_MS, tls=plan.tls, replay=True
        )
        client, connection = stack.enter_context(connect()), stack.enter_context(closing(Connection(address, plan.tls)))
        info = _choose(client.models(), name)
        grey, described = _scans(plan.scans, info)
        colour, whole = [to_rgb(scan) for scan in grey], functools.partial(send_whole, client)
        runner.paced(WHOLE, whole, grey)
        runner.paced(STRIPS, functools.partial(send_at_camera_pace, client), grey)
        runner.paced(COLOUR, whole, colour)
        runner.paced("Mono8, unary call", functools.partial(send_unary, connection, name, _DEADLINE_MS), grey)
        runner.back_to_back("Mono8 back to back", whole, grey)
        runner.back_to_back("RGB8 back to back", whole, colour)
        open_inference_ms, gateway_ms = time_open_inference(connection, info.name, grey, plan.parts), None
        if own and own.page_url and plan.variants:
            with browsing(own.page_url):
                runner.paced("Mono8 while the page is loaded", whole, grey)
            gateway_ms = time_gateway(address, grey, plan.parts, folder)
        if line_parts:
            runner.runs.append(_many_lines(connect, grey, line_parts, runner.tick))
        peak_mb = own.peak_mb() if own else None
        stack.close()
        if plan.variants:
            runner.on_own_server(F32, source, Backend.OPENVINO_F32, grey)
            runner.on_own_server(PAPER, str(write_random_paper(folder / "paper.onnx")), plan.backend, grey)
        triton_ms = _time_triton(plan.triton, Model.load(source), grey, plan.parts, folder) if plan.triton else None
    if (reference_ms := time_reference(grey[0])) is None:
        _log.warning("The reference was not timed: install Flawline with its `onnxruntime` extra")
    return BenchResults(
        date=datetime.date.today().isoformat(),
        machine=describe_machine(),
        versions=library_versions(),
        server="on the same machine, over loopback" if own else f"at {address}",
        model=info,
        scans=described,
        target_ms=1000 * TARGET_S,
        reference_ms=reference_ms,
        pytorch_ms=time_pytorch(grey[0]) if own and info.precision == "fp16" else None,
        triton_outside_ms=triton_ms,
        open_inference_ms=open_inference_ms,
        gateway_ms=gateway_ms,
        server_peak_mb=peak_mb,
        ready_s=own.ready_s if own else None,
        runs=runner.runs,
    )


class _Runner:
    def __init__(self, plan: Plan, progress: Callable[[float], None]) -> None:
        self._parts, self._progress, self._done = plan.parts, progress, itertools.count(1)
        self._total = plan.parts * (4 + 3 * plan.variants) + plan.lines_s / CYCLE_S
        self.runs: list[Run] = []

    def tick(self) -> None:
        self._progress(next(self._done) / self._total)

    def paced(self, name: str, send: Callable[[Pixels], Timed], scans: Sequence[Pixels]) -> None:
        self.runs.append(Run.of(name, *feed(send, scans, self._parts, CYCLE_S, self.tick), whole=name != STRIPS))

    def back_to_back(self, name: str, send: Callable[[Pixels], Timed], scans: Sequence[Pixels]) -> None:
        self.runs.append(Run.of(name, *feed(send, scans, _BACK_TO_BACK * self._parts, 0, lambda: None), whole=True))

    def on_own_server(self, name: str, model: str, backend: Backend, scans: Sequence[Pixels]) -> None:
        with (
            running_server(model, "--backend", backend) as server,
            Client(server.address, deadline_ms=_DEADLINE_MS) as client,
        ):
            self.paced(name, functools.partial(send_whole, client), scans)


def _many_lines(connect: Callable[[], Client], scans: list[Pixels], parts: int, tick: Callable[[], None]) -> Run:
    def line(number: int) -> tuple[list[Timed], float]:
        time.sleep(random.uniform(0, CYCLE_S))
        with connect() as client:
            send = functools.partial(send_at_camera_pace, client)
            return feed(send, scans[number:] + scans[:number], parts, CYCLE_S, (lambda: None) if number else tick)

    with ThreadPoolExecutor(_LINES) as pool:
        timings, seconds = zip(*pool.map(line, range(_LINES)), strict=True)
    return Run.of(LINES, list(itertools.chain(*timings)), max(seconds), whole=False)


def _time_triton(command: str, model: Model, scans: list[Pixels], parts: int, folder: Path) -> float:
    (folder / "graph.onnx").write_bytes(specialise(model.proto, model.metadata.contract).SerializeToString())
    np.save(folder / "scans.npy", np.stack(scans))
    arguments = [str(folder), str(model.metadata.calibration.threshold), str(parts)]
    done = subprocess.run([*shlex.split(command), *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise FlawlineError(f"{command} failed: {done.stderr[-2000:]}")
    return float(json.loads(done.stdout.splitlines()[-1])["outside_engine_ms"])


def _choose(infos: list[ModelInfo], name: str) -> ModelInfo:
    chosen = [info for info in infos if name in ("", info.name)]
    if len(chosen) != 1:
        raise FlawlineError(f"set --model to one of {', '.join(info.name for info in infos)}")
    return chosen[0]


def _scans(folder: Path | None, info: ModelInfo) -> tuple[list[Pixels], str]:
    if folder:
        paths = find_images(folder)
        if not paths:
            raise FlawlineError(f"{folder} holds no image files")
        scans = [to_grey(read_scan(path, info.bits)) for path in paths[:: max(1, len(paths) // _SCANS)][:_SCANS]]
        return scans, f"{len(scans)} scans from {folder}"
    size = f"{surface.WIDTH}×{surface.LINES} px"
    if not (info.geometry.lines.admits(surface.LINES) and info.geometry.width.admits(surface.WIDTH)):
        raise FlawlineError(f"{info.name} does not take {size} rollers: give its own scans with --scans")
    splits = [Split.GOOD, Split.GOOD, Split.GOOD, Split.DEFECTIVE] * (_SCANS // 4)
    scans = [make_part(0, split, index + index // 4).pixels for index, split in enumerate(splits)]
    return scans, f"synthetic {size} scans, one in four defective"
