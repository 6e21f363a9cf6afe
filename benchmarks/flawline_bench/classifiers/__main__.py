"""Each run's figures are stored as it ends, and it is skipped while they are there."""

import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import torch
import typer

from flawline.atomic import write_atomically
from flawline_bench.accuracy import Figures
from flawline_bench.classifiers import accuracy, speed
from flawline_bench.classifiers.tables import tables
from flawline_bench.hardware import describe_machine


def main(
    data: Annotated[Path, typer.Argument(envvar="FLAWLINE_DATA", help="Holds neu/ and magnetic-tile/.")],
    results: Annotated[Path, typer.Option(help="Where each experiment's figures are kept.")],
    only: Annotated[str, typer.Option(help="Make only the runs whose EXPERIMENT/RUN matches this expression.")] = "",
) -> None:
    logging.basicConfig(level=logging.WARNING)
    for timed, runs in ((True, speed.runs(data)), (False, accuracy.runs(data))):
        with nullcontext() if timed else _one_core():
            for (experiment, name), run in runs.items():
                if re.search(only, f"{experiment}/{name}"):
                    _make(results / f"{experiment}.json", name, run)
    print(tables({path.stem: _read(path) for path in results.glob("*.json")}))


@contextmanager
def _one_core() -> Iterator[None]:
    """So that two of these programs can share a machine, each with its own --only."""
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, [min(cores)])
    torch.set_num_threads(1)
    yield
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(threads)


def _read(path: Path) -> dict[str, Figures]:
    return dict(json.loads(path.read_text())) if path.exists() else {}


def _make(path: Path, name: str, run: Callable[[], Figures]) -> None:
    if name not in _read(path):
        print(f"Running {path.stem}/{name}", file=sys.stderr, flush=True)
        figures = run() | {"machine": describe_machine()}
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in (_read(path) | {name: figures}).items())
        write_atomically(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


if __name__ == "__main__":
    typer.run(main)
