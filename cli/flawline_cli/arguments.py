"""The arguments that several commands share."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from flawline.errors import FlawlineError
from flawline_cli.logs import log_as_json
from flawline_engine.backends import Backend

MODEL_HELP = "An .onnx file that Flawline wrote, or the word `demo`."

ModelArgument = Annotated[str, typer.Argument(help=MODEL_HELP, show_default=False)]
PathsArgument = Annotated[list[str], typer.Argument(metavar="PATH...", help="Image files, or folders of them.")]
OutOption = Annotated[Path, typer.Option(help="The .onnx file to write.", show_default=False)]
ReportOption = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page with figures and pictures.")]
Seed = Annotated[int, typer.Option(min=0, help="For every random choice.")]
BackendOption = Annotated[
    Backend, typer.Option(help="`auto` takes the fastest that works. One that is named never falls back.")
]
ThresholdOption = Annotated[
    float | None, typer.Option(help="Reject above this score, in place of the model's own threshold.")
]
BitsOption = Annotated[
    int | None, typer.Option(min=9, max=16, help="How many bits of 16-bit files the camera uses. A model remembers it.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ServerOption = Annotated[str, typer.Option(metavar="HOST:PORT", help="The server, or several with commas between.")]
LogJsonOption = Annotated[bool, typer.Option("--log-json", help="Log one JSON object a line.", callback=log_as_json)]
DEFAULT_JOURNAL = Path("flawline-journal")
JournalOption = Annotated[Path, typer.Option(metavar="DIR", envvar="FLAWLINE_JOURNAL", help="The journal's folder.")]
TlsCaOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The authority that must have signed the other end's certificate.")
]
TlsCertOption = Annotated[Path | None, typer.Option(metavar="FILE", help="This end's certificate, as PEM.")]
TlsKeyOption = Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's key.")]


def check_writable(*paths: Path | None) -> None:
    """Fail now, not after minutes of work."""
    for path in filter(None, paths):
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise FlawlineError(f"cannot write the file {path}")


def image_files(paths: Sequence[str]) -> list[str]:
    """A file stays as it was given."""
    from flawline.images import find_images

    files: list[str] = []
    for path in paths:
        if not (found := find_images(Path(path)) if Path(path).is_dir() else [path]):
            raise FlawlineError(f"{path} holds no PNG, BMP, TIFF, JPEG or PGM files")
        files += map(str, found)
    return files
