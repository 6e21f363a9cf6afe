"""The commands that build engines and serve them."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from flawline.errors import FlawlineError
from flawline.scan import CYCLE_S, DEFAULT_ADDRESS
from flawline_cli.arguments import (
    DEFAULT_JOURNAL,
    MODEL_HELP,
    BackendOption,
    JournalOption,
    JsonOption,
    LogJsonOption,
    ModelArgument,
    ServerOption,
    ThresholdOption,
    TlsCaOption,
    TlsCertOption,
    TlsKeyOption,
)
from flawline_cli.terminal import print_table
from flawline_engine.backends import Backend
from flawline_net.tls import Tls


def build(
    model: ModelArgument,
    backend: BackendOption = Backend.AUTO,
    fp16_onnx: Annotated[
        Path | None,
        typer.Option(help="Only write the graph that TensorRT is given. Needs no GPU."),
    ] = None,
) -> None:
    """Build and self-test a model's engines, and fill TensorRT's cache so that `serve` starts at once."""
    from flawline.atomic import write_atomically
    from flawline_engine.graph.precision import to_fp16
    from flawline_engine.graph.specialise import specialise, specialise_classifier
    from flawline_engine.inspection.classifier import Classifier
    from flawline_engine.inspection.inspector import Inspector
    from flawline_engine.model import Model, load_either

    loaded = load_either(model)
    if fp16_onnx:
        if fp16_onnx.exists() and fp16_onnx.read_bytes() == loaded.data:
            raise FlawlineError(f"{fp16_onnx} is the model itself: choose another name for the FP16 graph")
        if isinstance(loaded, Model):
            graph = specialise(loaded.proto, loaded.metadata.contract)
        else:
            graph = specialise_classifier(loaded.proto, loaded.metadata.contract)
        write_atomically(fp16_onnx, to_fp16(graph, loaded.metadata.contract).SerializeToString())
        print(f"Wrote {fp16_onnx}")
        return
    with Inspector.open(loaded, backend) if isinstance(loaded, Model) else Classifier.open(loaded, backend) as built:
        if isinstance(built, Inspector) and built.model.metadata.classifier and not built.classifier:
            raise FlawlineError(f"{loaded.name} can judge parts, but its classifier failed")
        print(f"{loaded.name} passed its self-test on {built.info.backend}")


def serve(
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL...", envvar="FLAWLINE_SERVE_MODELS", help=f"{MODEL_HELP} Served under its stem."),
    ],
    backend: BackendOption = Backend.AUTO,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For gRPC. Port 0 takes a free one.")
    ] = DEFAULT_ADDRESS,
    metrics: Annotated[str, typer.Option(metavar="HOST:PORT", help="For Prometheus.")] = "127.0.0.1:9464",
    page: Annotated[str, typer.Option(metavar="HOST:PORT", help="For the page of latest parts.")] = "127.0.0.1:0",
    threshold: ThresholdOption = None,
    deadline_ms: Annotated[int, typer.Option(min=1, help="From a part's last line. Later is an ERROR.")] = round(
        1000 * CYCLE_S
    ),
    strip_timeout_ms: Annotated[int, typer.Option(min=1, help="The longest pause between a part's strips.")] = 2000,
    known_scans: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Scans in ok/ and nok/ that a model must get right to serve.")
    ] = None,
    journal: JournalOption = DEFAULT_JOURNAL,
    no_journal: Annotated[bool, typer.Option("--no-journal", help="Record nothing, and show no page.")] = False,
    journal_quota_mb: Annotated[int, typer.Option(min=0, help="For kept scans. The oldest make room.")] = 5000,
    keep_good_every: Annotated[int, typer.Option(min=0, help="Keep one OK scan in so many. 0 keeps none.")] = 100,
    tls_ca: TlsCaOption = None,
    tls_cert: TlsCertOption = None,
    tls_key: TlsKeyOption = None,
    insecure: Annotated[bool, typer.Option("--insecure", help="Listen beyond loopback without TLS.")] = False,
    log_json: LogJsonOption = False,
) -> None:
    """Inspect scans and classify patches over gRPC until interrupted. Replace a model's file to swap it."""
    from flawline_net.address import Address
    from flawline_server import server
    from flawline_server.settings import Settings

    def announce(actual: Settings) -> None:
        shown = f" and the page at {'https' if actual.tls else 'http'}://{actual.page}/" if actual.page else ""
        print(f"Ready on {actual.listen}, with metrics at http://{actual.metrics}/metrics{shown}", flush=True)

    if threshold is not None and len(models) > 1:
        raise FlawlineError("--threshold suits one model only: give each its own with `flawline calibrate`")
    settings = Settings(
        listen=Address.parse(listen),
        metrics=Address.parse(metrics),
        page=Address.parse(page),
        backend=backend,
        threshold=threshold,
        deadline_ms=deadline_ms,
        strip_timeout_ms=strip_timeout_ms,
        known_scans=known_scans,
        journal=None if no_journal else journal,
        journal_quota_mb=journal_quota_mb,
        keep_good_every=keep_good_every,
        tls=Tls.if_any(tls_ca, tls_cert, tls_key),
        insecure=insecure,
    )
    server.serve(models, settings, announce)


def models(
    server: ServerOption = DEFAULT_ADDRESS,
    as_json: JsonOption = False,
    tls_ca: TlsCaOption = None,
    tls_cert: TlsCertOption = None,
    tls_key: TlsKeyOption = None,
) -> None:
    """List the segmenters and classifiers of a running server."""
    from flawline_client import Client

    with Client(server, tls=Tls.if_any(tls_ca, tls_cert, tls_key)) as client:
        infos, classifiers = client.models(), client.classifiers()
    if as_json:
        print("\n".join(map(json.dumps, [*map(asdict, infos), *map(asdict, classifiers)])))
        return
    rows = [["Model", "SHA-256", "Backend", "Threshold", "Width", "Lines"]]
    for info in infos:
        sizes = (f"{extent.min} to {extent.max}" for extent in (info.geometry.width, info.geometry.lines))
        rows.append([info.name, info.sha256[:12], f"{info.backend} {info.precision}", f"{info.threshold:.4g}", *sizes])
    if infos:
        print_table(rows, text_columns=3)
    if classifiers:
        rows = [[c.name, c.sha256[:12], f"{c.backend} {c.precision}", ", ".join(c.labels)] for c in classifiers]
        print_table([["Classifier", "SHA-256", "Backend", "Labels"], *rows], text_columns=4)
