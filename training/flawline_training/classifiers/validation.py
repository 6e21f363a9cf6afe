"""Training a classifier and testing it on examples that it has not learnt: by cross-validation, or on a fifth."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from flawline_engine.inspection.classifier import Classifier
from flawline_engine.model import ClassifierModel
from flawline_training.classifiers.options import ClassifierOptions
from flawline_training.classifiers.scores import Prediction, classify_examples
from flawline_training.classifiers.train import train_classifier
from flawline_training.data.examples import Example
from flawline_training.data.folds import Fold, make_folds, single_fold
from flawline_training.schedule import Progress, stages


@dataclass(frozen=True)
class ValidationPlan:
    folds: list[Fold]
    """A network is trained and tested on each."""
    final_examples: list[Example] | None
    """What one more network learns, which is kept and not tested. None where the only fold's network is kept."""
    description: str
    """For the reader of the scores."""
    seen: Collection[str]
    """Fingerprints of the images from which the generated examples were made."""


def plan_cross_validation(
    examples: Sequence[Example], count: int, seed: int, *, contiguous: bool, seen: Collection[str] = ()
) -> ValidationPlan:
    folds = make_folds(examples, count, seed, contiguous=contiguous)
    order = _order_name(contiguous)
    description = f"{count}-fold cross-validation, with {order} folds. The file has then learnt from every patch."
    return ValidationPlan(folds, list(examples), description, seen)


def plan_single_fold(
    examples: Sequence[Example], seed: int, *, contiguous: bool, seen: Collection[str] = ()
) -> ValidationPlan:
    fold = single_fold(examples, seed, contiguous=contiguous, seen=seen)
    if fold.tested:
        order = _order_name(contiguous)
        description = f"Learnt from {len(fold.learnt)} patches, and tested on a {order} {len(fold.tested)} others."
    else:
        description = "Nothing was tested, because no real image is new to the generators."
    return ValidationPlan([fold], None, description, seen)


def _order_name(contiguous: bool) -> str:
    return "contiguous" if contiguous else "random"


def run_plan(
    name: str, plan: ValidationPlan, options: ClassifierOptions, progress: Progress = lambda _: None
) -> tuple[ClassifierModel, list[list[Prediction]]]:
    """The classifier to keep, and the predictions of each fold."""
    network_count = len(plan.folds) + (1 if plan.final_examples else 0)
    progress_of_networks = iter(stages(progress, network_count))
    predictions_by_fold = []
    for fold in plan.folds:
        model, predictions = train_and_test(name, fold, options, plan.seen, next(progress_of_networks))
        predictions_by_fold.append(predictions)
    if plan.final_examples:
        model = train_classifier(name, plan.final_examples, options, plan.seen, next(progress_of_networks))
    return model, predictions_by_fold


def train_and_test(
    name: str, fold: Fold, options: ClassifierOptions, seen: Collection[str] = (), progress: Progress = lambda _: None
) -> tuple[ClassifierModel, list[Prediction]]:
    """The test goes through the exported file, on the engine that will serve it."""
    model = train_classifier(name, fold.learnt, options, seen, progress)
    with Classifier.open(model) as classifier:
        return model, classify_examples(classifier, fold.tested)
