"""The arguments that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer

from flawline.errors import FlawlineError
from flawline_cli.logs import log_as_json
from flawline_engine.backends import Backend

MODEL_HELP = "An .onnx file that `flawline train` wrote, or the word `demo`."

ModelArgument = Annotated[str, typer.Argument(help=MODEL_HELP, show_default=False)]
BackendOption = Annotated[
    Backend, typer.Option(help="`auto` takes the fastest that works. One that is named never falls back.")
]
ThresholdOption = Annotated[
    float | None, typer.Option(help="Reject above this score, in place of the model's own threshold.")
]
BitsOption = Annotated[
    int | None, typer.Option(min=9, max=16, help="How many bits of 16-bit files are used. The model remembers it.")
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


def check_writable(path: Path) -> None:
    """Fail now, not after minutes of work."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise FlawlineError(f"cannot write the file {path}")
