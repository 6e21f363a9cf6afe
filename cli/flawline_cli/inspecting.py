"""The command that inspects image files."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from flawline.classification import UNKNOWN, ClassifierInfo
from flawline.errors import FlawlineError, PartError
from flawline.result import ModelInfo, Result, Verdict
from flawline.scan import Pixels
from flawline_cli.arguments import (
    MODEL_HELP,
    BackendOption,
    BitsOption,
    JsonOption,
    PathsArgument,
    ThresholdOption,
    TlsCaOption,
    TlsCertOption,
    TlsKeyOption,
    image_files,
)
from flawline_cli.terminal import printable
from flawline_engine.backends import Backend
from flawline_net.tls import Tls

NO_MODEL = "give --model MODEL or --server HOST:PORT"
_EXIT_CODES = {Verdict.OK: 0, Verdict.NOK: 1, Verdict.ERROR: 2}


def inspect(
    paths: PathsArgument,
    model: Annotated[
        str | None, typer.Option(help=f"{MODEL_HELP} With --server: the name of one of its models.")
    ] = None,
    server: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Send the scans to this server.")] = None,
    as_json: JsonOption = False,
    masks: Annotated[Path | None, typer.Option(metavar="DIR", help="Write NAME_mask.png for each scan.")] = None,
    overlays: Annotated[Path | None, typer.Option(metavar="DIR", help="Write NAME_overlay.jpg for each scan.")] = None,
    patches: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write KIND/NAME_N.png for each defect, to train a classifier.")
    ] = None,
    backend: BackendOption = Backend.AUTO,
    threshold: ThresholdOption = None,
    bits: BitsOption = None,
    tls_ca: TlsCaOption = None,
    tls_cert: TlsCertOption = None,
    tls_key: TlsKeyOption = None,
) -> None:
    """Judge scans. Exits with 0 if all are OK, 1 if any is NOK, and 2 on any error."""
    from flawline.images import read_each
    from flawline_engine.allocator import keep_freed_memory

    keep_freed_memory()
    files = image_files(paths)
    names = _output_names(files) if masks or overlays or patches else [Path()] * len(files)
    code, tls = 0, Tls.if_any(tls_ca, tls_cert, tls_key)
    with _open_inspector(model, server, backend, threshold, tls) as (judge, remembered_bits):
        readings = read_each([Path(file) for file in files], bits, remembered_bits)
        for file, name, reading in zip(files, names, readings, strict=True):
            try:
                pixels = reading.result()
            except PartError as error:
                result = Result.failed(file, error)
            else:
                result = judge(pixels, os.fsencode(Path(file).name).decode(errors="replace"))
                _write_pictures(pixels, result, masks and masks / name, overlays and overlays / name)
                if patches:
                    _write_patches(pixels, result, patches, name)
            print(_as_json(file, result) if as_json else _as_text(file, result), flush=True)
            code = max(code, _EXIT_CODES[result.verdict])
    raise typer.Exit(code)


@contextmanager
def _open_inspector(
    model: str | None, server: str | None, backend: Backend, threshold: float | None, tls: Tls | None
) -> Iterator[tuple[Callable[[Pixels, str], Result], int | None]]:
    """Yields the function that judges a scan, and the bit depth that the model remembers."""
    if server:
        from flawline_client import Client

        if threshold is not None or backend is not Backend.AUTO:
            raise FlawlineError("the server sets its own --threshold and --backend")
        with Client(server, model=model or "", tls=tls, replay=True) as client:
            yield client.inspect, bits_on_server(client.models, model)
    elif model:
        from flawline_engine.inspection.inspector import Inspector
        from flawline_engine.model import Model

        with Inspector.open(Model.load(model), backend, threshold) as inspector:
            yield inspector.inspect, inspector.info.bits
    else:
        raise FlawlineError(NO_MODEL)


def bits_on_server(list_served: Callable[[], Sequence[ModelInfo | ClassifierInfo]], name: str | None) -> int | None:
    """The bit depth that the first model of this name remembers. With no name, that of the first of all."""
    try:
        served = list_served()
    except FlawlineError:
        # Each file then gets its own error.
        return None
    return next((info.bits for info in served if name in (None, info.name)), None)


def _output_names(files: Sequence[str]) -> list[Path]:
    """Each file's stem, below as much of its folder as tells it from the others."""
    paths = [Path(os.path.abspath(file)) for file in files]  # noqa: PTH100 - a link keeps its own name
    root = os.path.commonpath([path.parent for path in paths])
    whole_names = [path.relative_to(root) for path in paths]
    stems = [Path(path.stem) for path in paths]
    stems_in_folders = [name.with_suffix("") for name in whole_names]
    for names in (stems, stems_in_folders):
        if len(set(names)) == len(set(paths)):
            return names
    return whole_names


def _write_pictures(pixels: Pixels, result: Result, mask: Path | None, overlay: Path | None) -> None:
    from flawline.images import write_image

    if mask and result.mask is not None:
        write_image(Path(f"{mask}_mask.png"), result.mask * np.uint8(255))
    if overlay and result.mask is not None:
        from flawline_reports.overlay import draw_overlay

        write_image(Path(f"{overlay}_overlay.jpg"), draw_overlay(pixels, result))


def _write_patches(pixels: Pixels, result: Result, folder: Path, name: Path) -> None:
    """What the second stage sees."""
    from flawline.images import write_image
    from flawline_engine.inspection.second_stage import cut_windows

    windows = cut_windows(result.defects, pixels)
    for number, (defect, window) in enumerate(zip(result.defects, windows, strict=False), 1):
        # A kind comes from a model file or a server, and must not lead out of the folder.
        kind = re.sub(r"[/\\]|^\.", "_", defect.kind or UNKNOWN)
        write_image(folder / kind / f"{name}_{number}.png", window)


def _as_json(file: str, result: Result) -> str:
    fields = {
        "file": file,
        "verdict": result.verdict,
        "score": None if result.error else result.score,
        "defects": [{key: value for key, value in vars(d).items() if value is not None} for d in result.defects],
    }
    if result.error:
        return json.dumps(fields | {"cause": result.cause, "error": result.error})
    return json.dumps(fields | {"defect_count": result.defect_count, "threshold": result.threshold})


def _as_text(file: str, result: Result) -> str:
    score = "-" if result.error else f"{result.score:.3f}"
    line = f"{result.verdict:<5} {score:>5}  {file}"
    if result.error:
        line += f"  {result.error}"
    elif result.defects:
        first, others = result.defects[0], result.defect_count - 1
        line += f"  {first.caption()}," if first.kind else " "
        line += f" {first.width}×{first.height} px at ({first.x}, {first.y})"
        line += f" and {others} more" if others else ""
    return printable(line)
