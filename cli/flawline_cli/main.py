"""The `flawline` command. Each command imports what it needs when it runs, so that the others start quickly."""

import logging
import os
import sys
from importlib import metadata
from typing import Annotated

import typer

from flawline.errors import FlawlineError
from flawline_cli import classifiers, classifying, inspecting, journal, measuring, plant, serving, training
from flawline_cli.logs import start_logging

EXIT_ERROR = 2
_EXTRAS = {
    **dict.fromkeys(("torch", "onnxscript"), "train"),
    **dict.fromkeys(("scipy", "sklearn", "matplotlib", "psutil"), "tools"),
}

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"auto_envvar_prefix": "FLAWLINE"},
)
for command in (
    training.synth,
    training.preview,
    training.train,
    training.calibrate,
    classifiers.train_classifier,
    classifiers.augment,
    classifiers.attach,
    measuring.evaluate,
    serving.build,
    serving.serve,
    inspecting.inspect,
    classifying.classify,
    serving.models,
    plant.health,
    plant.gateway,
    journal.journal,
    journal.archive,
    journal.prune,
    measuring.bench,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(metadata.version("flawline"))
        raise typer.Exit


@app.callback()
def _flawline(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, allow_from_autoenv=False)
    ] = False,
) -> None:
    """Surface inspection for line-scan cameras: learns from good parts, answers over gRPC."""


def main() -> None:
    """Every fault exits with 2, because 1 means that a part was NOK."""
    start_logging()
    # gRPC repeats, in its own words, faults that we report.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        app()
    except (FlawlineError, OSError) as error:
        logging.error("error: %s", error)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and (extra := _EXTRAS.get(error.name or "")):
            print(
                f"error: this command needs {error.name}: install Flawline with its `{extra}` extra",
                file=sys.stderr,
            )
        else:
            logging.exception("error: Flawline itself failed")
    sys.exit(EXIT_ERROR)
