"""The stored figures as Markdown. What has not been run is left out."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from flawline_bench.accuracy import Figures, markdown

Results = Mapping[str, Mapping[str, Figures]]
Rows = Iterator[Sequence[str]]
_NEU = {
    "surfnet": ("SurfNet", "99.7 %", "99.5 %"),
    "surfnet-contiguous": ("SurfNet, contiguous folds", "", ""),
    "surfnet-paper": ("SurfNet, the paper's recipe", "", "99.5 %"),
    "multivis": ("MultiVis", "98.4 %", "98.4 %"),
    "fastinf": ("FastInf", "94.4 %", "94.4 %"),
    "tree": ("Decision tree on texture features", "", ""),
}
_TIMED = {
    "surfnet": "SurfNet",
    "multivis": "MultiVis",
    "fastinf": "FastInf",
    "resnet-18": "ResNet-18",
    "densenet-121": "DenseNet-121",
    "tree": "Decision tree, with its features",
}


def tables(results: Results) -> str:
    parts = (list(rows(results)) for rows in (_neu, _new_class, _tiles, _networks, _serving))
    return "\n\n".join(markdown(rows) for rows in parts if len(rows) > 1)


def _percent(share: float, digits: int = 1) -> str:
    return f"{100 * share:.{digits}f} %"


def _total(runs: Iterable[Figures], key: str) -> int:
    return sum(run[key] for run in runs)


def _neu(results: Results) -> Rows:
    yield "NEU", "Folds", "Mean top-1", "Target", "Paper", "Wrong", "Unknown", "Named wrongly", "A fold on one core"
    for key, (name, target, paper) in _NEU.items():
        if runs := list(results.get(f"neu.{key}", {}).values()):
            accuracy = statistics.fmean(1 - len(run["wrong"]) / run["tested"] for run in runs)
            tested, wrong = _total(runs, "tested"), sum(len(run["wrong"]) for run in runs)
            unsure = (tested - _total(runs, "named"), _total(runs, "named_wrongly")) if "named" in runs[0] else ("", "")
            seconds = f"{statistics.median(run['training_s'] for run in runs):.0f} s"
            yield name, str(len(runs)), _percent(accuracy, 2), target, paper, str(wrong), *map(str, unsure), seconds


def _new_class(results: Results) -> Rows:
    runs = list(results.get("neu.new-class", {}).values())
    yield "Left out of training", *(run["label"] for run in runs)
    if runs:
        yield "Called unknown", *(_percent(1 - run["named"] / run["tested"], 0) for run in runs)


def _tiles(results: Results) -> Rows:
    yield "`--augment`", "Six classes", "By seed", "Good or defective", "By seed", "Training on one core"
    for name in ("none", "classical", "neural"):
        if runs := [run for _, run in sorted(results.get(f"tiles.{name}", {}).items())]:
            cells = []
            for shares in ([run[key] for run in runs] for key in ("accuracy", "binary_accuracy")):
                cells += [_percent(statistics.fmean(shares)), ", ".join(f"{100 * share:.1f}" for share in shares)]
            yield name, *cells, f"{statistics.median(run['training_s'] for run in runs):.0f} s"


def _networks(results: Results) -> Rows:
    yield "One 128×128 patch", "Weights", "ms"
    for key, name in _TIMED.items():
        if run := results.get("speed", {}).get(key):
            yield name, f"{run['weights']:,}" if "weights" in run else "", f"{run['ms']:.2f}"


def _serving(results: Results) -> Rows:
    speed = results.get("speed", {})
    yield "SurfNet", "Measured", "Target"
    if run := speed.get("surfnet"):
        yield "One patch", f"{run['ms']:.2f} ms", "0.9 ms"
    for count, rate in speed.get("grpc", {}).items():
        if count.isdecimal():
            yield f"Over gRPC, in batches of {int(count):,}", f"{rate:,.0f} a second", "1,000"
    if run := speed.get("second-stage"):
        yield f"Added to a scan with {run['classified']} defects", f"{run['defective_added_ms']:.1f} ms", "5 ms"
        yield "Added to a good scan", f"{run['good_added_ms']:.1f} ms", "None"
    if run := speed.get("fold"):
        yield "Training and testing one NEU fold", f"{run['seconds']:.0f} s", "180 s"
    if run := speed.get("commands"):
        yield "`train-classifier` on NEU", f"{run['train-classifier']:.0f} s", ""
        yield "`classify`, one file", f"{run['classify-one']:.2f} s", ""
        yield "`classify`, all of NEU", f"{run['classify-all']:.2f} s", ""
        yield "`augment` on the magnetic tiles, all three methods", f"{run['augment']:.0f} s", "Minutes"
