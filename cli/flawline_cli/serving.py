"""The commands that build engines and serve them."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from flawline.errors import FlawlineError
from flawline.scan import DEFAULT_ADDRESS
from flawline_cli.arguments import MODEL_HELP, BackendOption, JsonOption, ModelArgument, ThresholdOption
from flawline_cli.terminal import print_table
from flawline_engine.backends import Backend


def build(
    model: ModelArgument,
    backend: BackendOption = Backend.AUTO,
    fp16_onnx: Annotated[
        Path | None,
        typer.Option(help="Write the graph that TensorRT is given for grey scans. Needs no GPU."),
    ] = None,
) -> None:
    """Build and self-test a model's engines, and fill TensorRT's cache so that `serve` starts at once."""
    from flawline.atomic import write_atomically
    from flawline_engine.graph import specialise
    from flawline_engine.inspector import COLOUR, GREY, Inspector
    from flawline_engine.model import Model
    from flawline_engine.precision import to_fp16

    loaded = Model.load(model)
    if fp16_onnx:
        if fp16_onnx.exists() and fp16_onnx.read_bytes() == loaded.data:
            raise FlawlineError(f"{fp16_onnx} is the model itself: choose another name for the FP16 graph")
        write_atomically(fp16_onnx, to_fp16(specialise(loaded.proto, GREY)).SerializeToString())
        print(f"Wrote {fp16_onnx}")
    with Inspector.open(loaded, backend, warm=(GREY, COLOUR)) as inspector:
        print(f"{loaded.name} passed its self-test on {inspector.info.backend}")


def serve(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help=f"{MODEL_HELP} Served under its stem.")],
    backend: BackendOption = Backend.AUTO,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For gRPC. Port 0 takes a free one.")
    ] = DEFAULT_ADDRESS,
    metrics: Annotated[str, typer.Option(metavar="HOST:PORT", help="For Prometheus.")] = "127.0.0.1:9464",
    threshold: ThresholdOption = None,
) -> None:
    """Inspect scans over gRPC until interrupted."""
    from flawline_engine.model import Model
    from flawline_server import server
    from flawline_server.address import Address

    def announce(actual: server.Settings) -> None:
        print(f"Ready on {actual.listen}, with metrics at http://{actual.metrics}/metrics", flush=True)

    if threshold is not None and len(models) > 1:
        raise FlawlineError("--threshold suits one model only: give each its own with `flawline calibrate`")
    settings = server.Settings(Address.parse(listen), Address.parse(metrics), backend, threshold)
    server.serve([Model.load(model) for model in models], settings, announce)


def models(
    server: Annotated[str, typer.Option(metavar="HOST:PORT", help="The server to ask.")] = DEFAULT_ADDRESS,
    as_json: JsonOption = False,
) -> None:
    """List the models of a running server."""
    from flawline_client import Client

    with Client(server) as client:
        infos = client.models()
    if as_json:
        print("\n".join(json.dumps(asdict(info)) for info in infos))
        return
    rows = [["Model", "SHA-256", "Backend", "Threshold", "Width", "Lines"]]
    for info in infos:
        sizes = (f"{extent.min} to {extent.max}" for extent in (info.geometry.width, info.geometry.lines))
        rows.append([info.name, info.sha256[:12], f"{info.backend} {info.precision}", f"{info.threshold:.4g}", *sizes])
    print_table(rows, text_columns=3)
