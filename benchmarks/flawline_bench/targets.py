"""The speed targets, judged from one run of the benchmark."""

from collections.abc import Iterator

from flawline_bench.suite import COLOUR, F32, LINES, PAPER, STRIPS, WHOLE, BenchResults


def target_table(measured: BenchResults) -> list[list[str]]:
    """Only the targets whose figures were measured."""
    rows = [["Target", "Goal", "Measured", ""]]
    for name, value, sign, goal, unit in _figures(measured):
        met = value >= goal if sign == "≥" else value <= goal
        shown = f"{value:.0f}" if value >= 100 or isinstance(value, int) else f"{value:.3g}"
        rows.append([name, f"{sign} {goal:g}{unit}", shown + unit, "met" if met else "MISSED"])
    return rows


def _figures(measured: BenchResults) -> Iterator[tuple[str, float, str, float, str]]:
    runs = {run.name: run for run in measured.runs}
    whole, engine_ms = runs[WHOLE], runs[WHOLE].stages_ms["engine"]
    for name, goal in ((WHOLE, 40), (STRIPS, 160), (F32, 25), (PAPER, 6.5)):
        if measured.reference_ms and name in runs:
            yield f"{name}: reference / p50", measured.reference_ms / runs[name].p50_ms, "≥", goal, "×"
    yield f"{WHOLE}: p99 / p50", whole.p99_ms / whole.p50_ms, "≤", 1.5, "×"
    yield "RGB8 over Mono8, p50", runs[COLOUR].p50_ms - whole.p50_ms, "≤", 10, " ms"
    if LINES in runs:
        yield f"{LINES}: parts over target", runs[LINES].over_target, "≤", 0, ""
    if measured.triton_outside_ms and whole.outside_engine_ms:
        yield "Time outside the engine / Triton's", whole.outside_engine_ms / measured.triton_outside_ms, "≤", 0.5, "×"
    if measured.gateway_ms:
        total_ms, read_ms = measured.gateway_ms
        yield "Added by the gateway, beyond reading the file", total_ms - read_ms - whole.p50_ms, "≤", 10, " ms"
    if measured.server_peak_mb:
        yield "Server's peak memory", measured.server_peak_mb, "≤", 500, " MB"
    if measured.ready_s:
        yield "Server ready after", measured.ready_s, "≤", 3, " s"
    if measured.model.precision == "fp16":
        yield "Engine time on the GPU (goal for an H100)", engine_ms, "≤", 2, " ms"
    if measured.pytorch_ms:
        yield "The paper's network in PyTorch FP16 / engine time", measured.pytorch_ms / engine_ms, "≥", 2, "×"
