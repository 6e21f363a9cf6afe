"""Reading a classifier's examples and showing its scores, for `train-classifier` and `evaluate` alike."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from flawline.atomic import write_atomically
from flawline.errors import FlawlineError
from flawline_cli.terminal import print_table, printable
from flawline_engine.backends import Backend

if TYPE_CHECKING:
    from flawline_engine.model import ClassifierModel
    from flawline_training.classifiers.scores import Prediction
    from flawline_training.data.cleansing import Dropped
    from flawline_training.data.examples import ExampleSet


def collect_examples(folders: Sequence[Path], bits: int | None, side: int | None = None) -> ExampleSet:
    from flawline.patches import PATCH_PX
    from flawline_training.data.examples import collect

    collection = collect(folders, bits, side or PATCH_PX)
    for image in collection.dropped:
        typer.echo(printable(f"Leaving out {image.path}, which is {image.reason}: {image.detail}"), err=True)
    return collection


def evaluate_classifier(
    model: ClassifierModel, folder: Path, backend: Backend, bits: int | None, report: Path | None, as_json: bool
) -> None:
    from flawline_engine.inspection.classifier import Classifier
    from flawline_training.classifiers.scores import classify_examples
    from flawline_training.data.examples import with_good_label

    collection, seen = collect_examples([folder], bits or model.metadata.bits), set(model.metadata.trained_on)
    fresh = [example for example in collection.examples if not example.generated and example.fingerprint not in seen]
    if not fresh:
        raise FlawlineError(f"{folder} holds no real image that is new to {model.name}")
    with Classifier.open(model, backend) as classifier:
        predictions = classify_examples(
            classifier, [with_good_label(example, model.metadata.labels) for example in fresh]
        )
    method = f"Tested on {len(fresh)} patches."
    if left_out := len(collection.examples) - len(fresh):
        method += f" Left out {left_out} that were generated or trained on."
    title = f"{model.name} on {folder.absolute().name}"
    show_scores(model, title, method, [predictions], collection.dropped, report, as_json)


def show_scores(
    model: ClassifierModel,
    title: str,
    method: str,
    folds: Sequence[Sequence[Prediction]],
    dropped: Sequence[Dropped],
    report: Path | None,
    as_json: bool,
) -> None:
    from flawline_training.classifiers import scores

    measured = scores.score(model.metadata.labels, folds)
    if report:
        from flawline_training.classifiers.report import render_report

        predictions = [prediction for fold in folds for prediction in fold]
        write_atomically(report, render_report(title, method, measured, predictions, dropped))
    if as_json:
        facts = {"model": model.name, "model_sha256": model.sha256, "method": method}
        print(json.dumps(facts | asdict(measured) | {"dropped": [asdict(image) for image in dropped]}))
        return
    print(method)
    for name, value in scores.headlines(measured):
        print(f"  {name + ':':<34}{value}")
    if measured.by_class:
        print_table(scores.table(measured))
    if report:
        print(f"Wrote {report}")
