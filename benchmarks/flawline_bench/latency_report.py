"""The benchmark's tables, for the terminal and the page, and its plots."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from flawline_bench.suite import BenchResults
from flawline_bench.targets import target_table
from flawline_reports import embedding, pages


def conditions(measured: BenchResults) -> list[str]:
    model = measured.model
    lines = [
        f"Client: {measured.machine}",
        f"Server: {measured.server}; {model.name} on {model.backend} ({model.device}, {model.precision})",
        f"Scans: {measured.scans}",
        f"Latency: from holding the last line to holding the verdict and mask, against {measured.target_ms:g} ms",
    ]
    for figure, text in (
        (
            measured.reference_ms,
            "Reference: {:.0f} ms for the paper's graph in stock ONNX Runtime, on the client's CPU",
        ),
        (measured.pytorch_ms, "PyTorch: {:.2f} ms for the paper's network in FP16 with cuDNN"),
        (measured.triton_outside_ms, "Triton: {:.1f} ms outside the engine, serving the same graph in OpenVINO"),
        (measured.open_inference_ms, "Open Inference Protocol: {:.1f} ms at p50"),
        (measured.gateway_ms, "Gateway: {0[0]:.1f} ms at p50 from a BMP file to the PLC, {0[1]:.1f} ms of it to read"),
    ):
        if figure:
            lines.append(text.format(figure))
    return lines


def latency_table(measured: BenchResults) -> list[list[str]]:
    rows = [["Latency, ms", "p50", "p95", "p99", "max", "Parts/s", "Over target", "× reference"]]
    for run in measured.runs:
        figures = (f"{value:.1f}" for value in (run.p50_ms, run.p95_ms, run.p99_ms, run.max_ms, run.parts_per_s))
        ratio = f"{measured.reference_ms / run.p50_ms:.1f}" if measured.reference_ms else "-"
        rows.append([run.name, *figures, f"{run.over_target}/{len(run.latencies_ms)}", ratio])
    return rows


def stage_table(measured: BenchResults) -> list[list[str]]:
    rows = [["Median, ms", *measured.runs[0].stages_ms, "outside the engine"]]
    for run in measured.runs:
        rows.append(
            [run.name, *("-" if ms is None else f"{ms:.2f}" for ms in (*run.stages_ms.values(), run.outside_engine_ms))]
        )
    return rows


def render(measured: BenchResults) -> bytes:
    return pages.render(
        "flawline_bench",
        "latency.html",
        measured=measured,
        conditions=conditions(measured),
        latency_table=latency_table(measured),
        target_table=target_table(measured),
        stage_table=stage_table(measured),
        latency_plot=embedding.figure_uri(_latency_plot(measured)),
        stage_plot=embedding.figure_uri(_stage_plot(measured)),
    )


def _latency_plot(measured: BenchResults) -> Figure:
    figure = Figure((11, 4.6), layout="constrained")
    shares, series = figure.subplots(1, 2, width_ratios=[3, 2])
    for run in measured.runs:
        curve = shares.ecdf(run.latencies_ms, label=run.name)
        series.plot(np.linspace(0, 100, len(run.latencies_ms)), run.latencies_ms, ".", ms=3, color=curve.get_color())
    shares.axvline(measured.target_ms, color="black", linestyle="--", label=f"target, {measured.target_ms:g} ms")
    if measured.reference_ms:
        shares.axvline(measured.reference_ms, color="grey", linestyle=":", label="reference")
    shares.set(xscale="log", xlabel="latency, ms", ylabel="share of parts answered")
    shares.xaxis.set_major_formatter(ScalarFormatter())
    series.set(xlabel="% of the run", ylabel="latency, ms", yscale="log")
    series.yaxis.set_major_formatter(ScalarFormatter())
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def _stage_plot(measured: BenchResults) -> Figure:
    runs = [run for run in measured.runs if run.outside_engine_ms is not None]
    figure = Figure((11, 1.4 + 0.35 * len(runs)), layout="constrained")
    axes = figure.subplots()
    names, engine = [run.name for run in runs], [run.stages_ms["engine"] for run in runs]
    axes.barh(names, engine, label="engine")
    axes.barh(names, [run.outside_engine_ms or 0 for run in runs], left=engine, label="outside the engine")
    axes.invert_yaxis()
    axes.set(xlabel="median ms for a whole scan")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
