"""The command that names patches."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from flawline.classification import Classification, classify_valid
from flawline.errors import FlawlineError, PartError
from flawline.scan import Pixels, to_grey
from flawline_cli.arguments import (
    BackendOption,
    BitsOption,
    JsonOption,
    PathsArgument,
    TlsCaOption,
    TlsCertOption,
    TlsKeyOption,
    image_files,
)
from flawline_cli.inspecting import NO_MODEL, bits_on_server
from flawline_cli.terminal import printable
from flawline_engine.backends import Backend
from flawline_net.tls import Tls

_BATCH = 64


def classify(
    paths: PathsArgument,
    model: Annotated[
        str | None, typer.Option(help="A classifier, or a model with one attached. With --server: its name there.")
    ] = None,
    server: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Send the patches to this server.")] = None,
    as_json: JsonOption = False,
    backend: BackendOption = Backend.AUTO,
    bits: BitsOption = None,
    tls_ca: TlsCaOption = None,
    tls_cert: TlsCertOption = None,
    tls_key: TlsKeyOption = None,
) -> None:
    """Name the kind of each patch. Exits with 2 on any error."""
    from flawline.images import read_each

    files, failed = image_files(paths), False
    tls = Tls.if_any(tls_ca, tls_cert, tls_key)
    with _open_classifier(model, server, backend, tls) as (classify_batch, remembered_bits):
        patches = map(_patch, read_each([Path(file) for file in files], bits, remembered_bits))
        for first in range(0, len(files), _BATCH):
            answers = classify_valid(list(itertools.islice(patches, _BATCH)), classify_batch)
            for file, found in zip(files[first : first + _BATCH], answers, strict=True):
                print(_as_json(file, found) if as_json else _as_text(file, found))
                failed |= bool(found.error)
    raise typer.Exit(2 if failed else 0)


@contextmanager
def _open_classifier(
    model: str | None, server: str | None, backend: Backend, tls: Tls | None
) -> Iterator[tuple[Callable[[Sequence[Pixels]], list[Classification]], int | None]]:
    """Yields the function that names a batch, and the bit depth that the classifier remembers."""
    if server:
        from flawline_client import Client

        if backend is not Backend.AUTO:
            raise FlawlineError("the server sets its own --backend")
        with Client(server, model=model or "", tls=tls) as client:
            # With no name, the server prefers a classifier of its own to the attached ones, which it lists first.
            yield client.classify, bits_on_server(lambda: client.classifiers()[::-1], model)
    elif model:
        from flawline_engine.inspection.classifier import Classifier
        from flawline_engine.model import ClassifierModel

        with Classifier.open(ClassifierModel.load(model), backend) as classifier:
            yield classifier.classify, classifier.info.bits
    else:
        raise FlawlineError(NO_MODEL)


def _patch(reading: Future[Pixels]) -> Pixels | PartError:
    """Fitted at once, so that large files take no more room than small ones, in memory or on the way to a server.

    The classifier fits whatever it is given, which leaves a fitted patch as it is.
    """
    from flawline.patches import fit_patch

    try:
        return fit_patch(to_grey(reading.result()))
    except PartError as error:
        # A copy, because the traceback holds the file's pixels.
        return PartError(error.cause, str(error))


def _as_json(file: str, found: Classification) -> str:
    return json.dumps({"file": file} | {key: value for key, value in asdict(found).items() if value is not None})


def _as_text(file: str, found: Classification) -> str:
    if found.error:
        return printable(f"{'ERROR':<16} {'-':>5}  {file}  {found.error}")
    return printable(f"{found.label:<16} {found.confidence:.3f}  {file}")
