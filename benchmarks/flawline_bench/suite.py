"""What `flawline bench` measures."""

import datetime
import itertools
import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from flawline.errors import FlawlineError
from flawline.images import find_images, read_scan
from flawline.result import ModelInfo
from flawline.scan import TARGET_S, Pixels, to_grey, to_rgb
from flawline.synth.parts import Split, make_part
from flawline.synth.surface import LINES, WIDTH
from flawline_bench.hardware import describe_machine, library_versions
from flawline_bench.latency import Run, measure
from flawline_bench.process import running_server
from flawline_bench.reference import time_reference
from flawline_client import Client
from flawline_engine.backends import Backend
from flawline_engine.model import DEMO

_SCANS = 8
_BACK_TO_BACK = 5
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    model: str | None
    server: str | None
    scans: Path | None
    parts: int
    backend: Backend


@dataclass(frozen=True)
class Measured:
    date: str
    machine: str
    versions: dict[str, str]
    server: str
    model: ModelInfo
    scans: str
    target_ms: float
    reference_ms: float | None
    server_peak_mb: float | None
    """None for a server that was already running, and outside Linux."""
    runs: list[Run]


def run(plan: Plan, progress: Callable[[float], None]) -> Measured:
    with ExitStack() as stack:
        own = None
        if plan.server is None:
            own = stack.enter_context(running_server(plan.model or DEMO, "--backend", plan.backend))
        address, name = (own.address, "") if own else (plan.server or "", plan.model or "")
        client = stack.enter_context(Client(address, model=name))
        info = _choose(client.models(), name)
        grey, described = _scans(plan.scans, info)
        done, total = itertools.count(1), 2 * (1 + _BACK_TO_BACK) * plan.parts
        runs = [
            measure(client, scans, parts, paced, lambda: progress(next(done) / total))
            for scans in (grey, [to_rgb(scan) for scan in grey])
            for parts, paced in ((plan.parts, True), (_BACK_TO_BACK * plan.parts, False))
        ]
        peak_mb = own.peak_mb() if own else None
    reference_ms = time_reference(grey[0])
    if reference_ms is None:
        _log.warning("The reference was not timed: install Flawline with its `onnxruntime` extra")
    return Measured(
        datetime.date.today().isoformat(),
        describe_machine(),
        library_versions(),
        "on the same machine, over loopback" if own else f"at {address}",
        info,
        described,
        1000 * TARGET_S,
        reference_ms,
        peak_mb,
        runs,
    )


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
        scans = [to_grey(read_scan(path)) for path in paths[:: max(1, len(paths) // _SCANS)][:_SCANS]]
        return scans, f"{len(scans)} scans from {folder}"
    if not (info.geometry.lines.admits(LINES) and info.geometry.width.admits(WIDTH)):
        raise FlawlineError(f"{info.name} does not take {WIDTH}×{LINES} px rollers: give its own scans with --scans")
    splits = [Split.GOOD, Split.GOOD, Split.GOOD, Split.DEFECTIVE] * (_SCANS // 4)
    scans = [make_part(0, split, index + index // 4).pixels for index, split in enumerate(splits)]
    return scans, f"synthetic {WIDTH}×{LINES} px scans, one in four defective"
