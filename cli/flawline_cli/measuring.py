"""The commands that measure accuracy and speed."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flawline.atomic import write_atomically
from flawline.errors import FlawlineError
from flawline_cli.arguments import (
    MODEL_HELP,
    BackendOption,
    BitsOption,
    JsonOption,
    ModelArgument,
    ReportOption,
    ThresholdOption,
    TlsCaOption,
    TlsCertOption,
    TlsKeyOption,
    check_writable,
)
from flawline_cli.classifier_scores import evaluate_classifier
from flawline_cli.terminal import print_table, printable, progress_bar
from flawline_engine.backends import Backend
from flawline_net.tls import Tls

if TYPE_CHECKING:
    from flawline_engine.model import Model
    from flawline_training.evaluation.figures import Evaluation


def evaluate(
    model: ModelArgument,
    dataset: Annotated[
        Path,
        typer.Argument(
            help="With test/good/, test/KIND/ and ground_truth/KIND/. For a classifier: a folder for each class.",
            show_default=False,
        ),
    ],
    as_json: JsonOption = False,
    report: ReportOption = None,
    backend: BackendOption = Backend.AUTO,
    threshold: ThresholdOption = None,
    bits: BitsOption = None,
) -> None:
    """Measure a segmenter or a classifier on a test set, through the engine that serves it."""
    from flawline_engine.allocator import keep_freed_memory
    from flawline_engine.model import Model, load_either

    keep_freed_memory()
    check_writable(report)
    loaded = load_either(model)
    if isinstance(loaded, Model):
        _evaluate_segmenter(loaded, dataset, backend, threshold, bits, report, as_json)
    elif threshold is not None:
        raise FlawlineError(f"{loaded.name} is a classifier, which has no --threshold")
    else:
        evaluate_classifier(loaded, dataset, backend, bits, report, as_json)


def _evaluate_segmenter(
    model: Model,
    dataset: Path,
    backend: Backend,
    threshold: float | None,
    bits: int | None,
    report: Path | None,
    as_json: bool,
) -> None:
    from flawline_engine.inspection.inspector import Inspector
    from flawline_training.evaluation.figures import summarise
    from flawline_training.evaluation.inspecting import inspect_dataset

    with Inspector.open(model, backend, threshold) as inspector:
        with progress_bar("Inspecting") as progress:
            inspected = inspect_dataset(inspector, dataset, bits, progress)
        summary = summarise(inspector, inspected)
        if report:
            from flawline_training.evaluation.report import render_report

            write_atomically(report, render_report(inspector, dataset.absolute().name, summary, inspected))
    was_measured = len(summary.errors) < len(inspected.scans)
    if as_json:
        fields = asdict(summary)
        print(json.dumps(fields.pop("overall") | fields))
    elif was_measured:
        _print_figures(summary)
    if report and not as_json:
        print(f"Wrote {report}")
    if not was_measured:
        raise FlawlineError(summary.mismatch)
    if summary.mismatch:
        typer.echo(printable(summary.mismatch), err=True)


def _print_figures(summary: Evaluation) -> None:
    from flawline_training.evaluation.figures import headlines, table

    print(f"{summary.model} at the threshold {summary.threshold:.4g}, with 95 % intervals")
    for name, rate in headlines(summary):
        print(f"  {name + ':':<38}{rate}")
    print_table(table(summary))
    for path, error in summary.errors.items():
        print(printable(f"Not inspected, and counted against the model: {path}: {error}"))
    if left_out := summary.left_out:
        print(f"Left out {len(left_out)} scans that the model was trained or calibrated on, such as {left_out[0]}")


def bench(
    model: Annotated[
        str | None, typer.Option(help=f"{MODEL_HELP} With --server: the name of one of its models.")
    ] = None,
    server: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Measure this running server.")] = None,
    scans: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Send these scans, and not synthetic rollers.")
    ] = None,
    parts: Annotated[int, typer.Option(min=2, help="Parts in each paced run. Back to back, five times as many.")] = 40,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For bench.json and bench.html.")] = Path("build/bench"),
    backend: BackendOption = Backend.AUTO,
    lines_s: Annotated[float, typer.Option(min=0, help="Also send from 8 lines at once, for so many seconds.")] = 0,
    variants: Annotated[
        bool, typer.Option("--variants", help="Also time FP32, `paper`, the gateway and the page.")
    ] = False,
    triton: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Also time Triton: see `make bench-triton`.")
    ] = None,
    tls_ca: TlsCaOption = None,
    tls_cert: TlsCertOption = None,
    tls_key: TlsKeyOption = None,
) -> None:
    """Measure latency at the client, over gRPC. Without --server, it starts one with --model or the demo."""
    from flawline_bench import latency_report, suite, targets

    check_writable(out / "bench.json")
    tls = Tls.if_any(tls_ca, tls_cert, tls_key)
    with progress_bar("Measuring") as progress:
        measured = suite.run(suite.Plan(model, server, tls, scans, parts, backend, lines_s, variants, triton), progress)
    write_atomically(out / "bench.json", json.dumps(asdict(measured), indent=1).encode())
    write_atomically(out / "bench.html", latency_report.render(measured))
    print("\n".join(latency_report.conditions(measured)))
    for table in (latency_report.latency_table, latency_report.stage_table, targets.target_table):
        print_table(table(measured))
    print(f"Wrote {out / 'bench.json'} and {out / 'bench.html'}")
