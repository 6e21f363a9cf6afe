"""`make accuracy`: the table in docs/accuracy.md.

Each run keeps its figures in a file of its own, and is skipped while that file exists. All work is held to
one core and timed as processor time, so that methods compare whatever else the machine does.
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from flawline.atomic import write_atomically
from flawline.errors import FlawlineError
from flawline.images import find_images, read_scan
from flawline_bench.hardware import describe_machine
from flawline_bench.item_split import split_defects
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.model import Model
from flawline_launcher.processes import FLAWLINE

REAL = {"kolektor": (640, 256), "magnetic-tile": (256, 256)}
"""With the height and width to which PatchCore shrinks each."""
SYNTHETIC = "synthetic"
SEEDS = 0, 1, 2
_SYNTHETIC_SEED, _SYNTHETIC_DEFECTS = 2718, 500


Figures = dict[str, Any]


@dataclass(frozen=True)
class AccuracyRun:
    dataset: str
    method: str
    seed: int

    @property
    def name(self) -> str:
        return f"{self.dataset}.{self.method}.{self.seed}"


JOBS = [
    AccuracyRun(dataset, method, seed)
    for dataset in (*REAL, SYNTHETIC)
    for method, seeds in (("lean", SEEDS), ("lean+defects", SEEDS), ("paper", [0]), ("patchcore", [0]))
    for seed in seeds
    if dataset in REAL or method == "lean"
]


def main(
    data: Annotated[Path, typer.Argument(envvar="FLAWLINE_DATA", help="Holds kolektor/ and magnetic-tile/.")],
    results: Annotated[Path, typer.Option(help="Where each run's figures are kept.")],
    work: Annotated[Path, typer.Option(help="For models and derived data sets.")],
    patchcore: Annotated[str, typer.Option(help="The command that runs peers/patchcore.py.")],
    only: Annotated[str, typer.Option(help="Make only the runs whose names match this expression.")] = "",
) -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for job in JOBS:
        path = results / f"{job.name}.json"
        if not path.exists() and re.search(only, job.name):
            print(f"Running {job.name}", file=sys.stderr)
            figures = _patchcore(patchcore, data, job) if job.method == "patchcore" else _flawline(data, work, job)
            write_atomically(path, json.dumps(figures | {"machine": describe_machine()}, indent=1).encode() + b"\n")
    print(table(results))


def _patchcore(command: str, data: Path, job: AccuracyRun) -> Figures:
    output, usage = _run(*command.split(), data / job.dataset, *REAL[job.dataset])
    return {**json.loads(output.splitlines()[-1]), "peak_mb": usage["peak_mb"]}


def _flawline(data: Path, work: Path, job: AccuracyRun) -> Figures:
    dataset = tests = data / job.dataset
    options: list[object] = ["--seed", job.seed, "--architecture", job.method.partition("+")[0]]
    if job.dataset == SYNTHETIC:
        dataset = tests = _once(work / SYNTHETIC, _synthesise)
        options.append("--full-turn")
    if job.method.endswith("+defects"):
        halves = _once(work / f"{job.dataset}-halves", lambda folder: split_defects(dataset, folder))
        options += "--defects", halves / "labelled"
        tests = halves / "unseen"
    model, cost = work / f"{job.name}.onnx", work / f"{job.name}.cost.json"
    if not cost.exists():
        _, usage = _run(*FLAWLINE, "train", dataset, "--out", model, *options)
        write_atomically(cost, json.dumps(usage).encode())
    evaluation = json.loads(_run(*FLAWLINE, "evaluate", model, tests, "--json")[0])
    evaluation["errors"], evaluation["left_out"] = len(evaluation["errors"]), len(evaluation["left_out"])
    evaluation["by_kind"] = {kind: figures["auroc"] for kind, figures in evaluation["by_kind"].items()}
    return {**evaluation, **json.loads(cost.read_text()), "ms_per_megapixel": _ms_per_megapixel(model, tests)}


def _synthesise(folder: Path) -> None:
    _run(
        *FLAWLINE,
        "synth",
        folder,
        "--good",
        20,
        "--defective",
        _SYNTHETIC_DEFECTS,
        "--seed",
        _SYNTHETIC_SEED,
    )


def _once(folder: Path, make: Callable[[Path], None]) -> Path:
    """A folder that was only half made is never taken for a whole one."""
    if not folder.exists():
        partial = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        make(partial)
        partial.rename(folder)
    return folder


def _run(*command: object) -> tuple[str, Figures]:
    """The output of a whole command, with its processor time and peak memory."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise FlawlineError(f"{' '.join(map(str, command))} failed")
    return output, {"training_s": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss * 1024 / 1e6}


def _ms_per_megapixel(model: Path, dataset: Path) -> float:
    paths = find_images(dataset / "test")
    scans = [read_scan(path) for path in paths[:: max(1, len(paths) // 40)]]
    with Inspector.open(Model.load(model)) as inspector:
        started = time.process_time()
        inspected = [scan for scan in scans if not inspector.inspect(scan).error]
        seconds = time.process_time() - started
    return 1000 * seconds / sum(scan.size / 1e6 for scan in inspected)


def table(results: Path) -> str:
    """Markdown, with the median over the seeds that have been run."""
    header = (
        "Data",
        "Method",
        "Seeds",
        "AUROC",
        "Good rejected",
        "Found",
        "F1",
        "IoU",
        "Training",
        "Memory",
        "ms/Mpx",
    )
    rows: list[Sequence[str]] = [header]
    for dataset, method in dict.fromkeys((job.dataset, job.method) for job in JOBS):
        if runs := [json.loads(path.read_text()) for path in sorted(results.glob(f"{dataset}.{method}.*.json"))]:
            rows.append((dataset, method, str(len(runs)), *_cells(runs)))
    return markdown(rows)


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def _cells(runs: list[Figures]) -> list[str]:
    def median(key: str, style: str, unit: float = 1) -> str:
        values = [run[key]["rate"] if isinstance(run[key], dict) else run[key] for run in runs if key in run]
        return style.format(statistics.median(values) / unit) if values else ""

    aurocs = sorted(run["auroc"] for run in runs)
    return [
        median("auroc", "{:.3f}") + (f" ({aurocs[0]:.3f} to {aurocs[-1]:.3f})" if len(runs) > 1 else ""),
        median("false_rejects", "{:.1%}"),
        median("recall_on_defect", "{:.1%}"),
        median("f1", "{:.3f}"),
        median("iou", "{:.3f}"),
        median("training_s", "{:.1f} min", 60),
        median("peak_mb", "{:.1f} GB", 1000),
        median("ms_per_megapixel", "{:.1f}"),
    ]


if __name__ == "__main__":
    typer.run(main)
