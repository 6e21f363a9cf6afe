"""The benchmark's tables, for the terminal and the page, and its plots."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from flawline import report
from flawline_bench.suite import Measured


def conditions(measured: Measured) -> list[str]:
    model = measured.model
    lines = [
        f"Client: {measured.machine}",
        f"Server: {measured.server}; {model.name} on {model.backend} ({model.device}, {model.precision})",
        f"Scans: {measured.scans}",
        f"Target: {measured.target_ms:g} ms from holding a scan to holding its verdict and mask",
    ]
    if measured.reference_ms:
        lines.append(
            f"Reference: {measured.reference_ms:.0f} ms for the paper's graph in stock ONNX Runtime, on the client's CPU"
        )
    if measured.server_peak_mb:
        lines.append(f"Server's peak memory: {measured.server_peak_mb:.0f} MB")
    return lines


def latency_table(measured: Measured) -> list[list[str]]:
    rows = [["Format", "Pace", "p50 ms", "p95", "p99", "max", "Parts/s", "Over target", "× reference"]]
    for run in measured.runs:
        figures = (f"{value:.1f}" for value in (run.p50_ms, run.p95_ms, run.p99_ms, run.max_ms, run.parts_per_s))
        ratio = f"{measured.reference_ms / run.p50_ms:.1f}" if measured.reference_ms else "-"
        rows.append([run.pixel_format, run.pace, *figures, f"{run.over_target}/{len(run.latencies_ms)}", ratio])
    return rows


def stage_table(measured: Measured) -> list[list[str]]:
    rows = [["Mean ms", "", *measured.runs[0].stages_ms]]
    return rows + [[r.pixel_format, r.pace, *(f"{ms:.2f}" for ms in r.stages_ms.values())] for r in measured.runs]


def render(measured: Measured) -> bytes:
    return report.render(
        "flawline_bench",
        "latency.html",
        measured=measured,
        conditions=conditions(measured),
        latency_table=latency_table(measured),
        stage_table=stage_table(measured),
        latency_plot=report.figure_uri(_latency_plot(measured)),
        stage_plot=report.figure_uri(_stage_plot(measured)),
    )


def _latency_plot(measured: Measured) -> Figure:
    figure = Figure((11, 3.8), layout="constrained")
    shares, series = figure.subplots(1, 2, width_ratios=[3, 2])
    for run in measured.runs:
        curve = shares.ecdf(run.latencies_ms, label=f"{run.pixel_format}, {run.pace}")
        series.plot(np.linspace(0, 100, len(run.latencies_ms)), run.latencies_ms, ".", ms=3, color=curve.get_color())
    shares.axvline(measured.target_ms, color="black", linestyle="--", label=f"target, {measured.target_ms:g} ms")
    if measured.reference_ms:
        shares.axvline(measured.reference_ms, color="grey", linestyle=":", label="reference")
    shares.set(xscale="log", xlabel="latency, ms", ylabel="share of parts answered")
    shares.xaxis.set_major_formatter(ScalarFormatter())
    shares.legend(loc="lower center", fontsize="small", framealpha=1)
    series.set(xlabel="% of the run", ylabel="latency, ms", ylim=(0, None))
    return figure


def _stage_plot(measured: Measured) -> Figure:
    figure = Figure((11, 1.4 + 0.35 * len(measured.runs)), layout="constrained")
    axes = figure.subplots()
    names, left = [f"{run.pixel_format}, {run.pace}" for run in measured.runs], np.zeros(len(measured.runs))
    for stage in measured.runs[0].stages_ms:
        widths = [run.stages_ms[stage] for run in measured.runs]
        axes.barh(names, widths, left=left, label=stage)
        left += widths
    axes.invert_yaxis()
    axes.set(xlabel="mean ms")
    figure.legend(loc="outside upper center", ncols=7, frameon=False)
    return figure
