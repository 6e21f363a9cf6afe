"""Measuring a classifier on patches that it has never seen."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from flawline.classification import UNKNOWN, Classification
from flawline_engine.inspection.classifier import Classifier
from flawline_training.data.examples import Example
from flawline_training.evaluation.rate import Rate


@dataclass(frozen=True)
class Prediction:
    """What a classifier said about one example."""

    example: Example
    classification: Classification

    @property
    def likeliest(self) -> str:
        """The label with the highest confidence, however low that is."""
        confidences = self.classification.confidences
        return max(confidences, key=confidences.__getitem__)

    @property
    def is_right(self) -> bool:
        return self.likeliest == self.example.label

    @property
    def is_named(self) -> bool:
        return self.classification.label != UNKNOWN


@dataclass(frozen=True)
class ClassScores:
    """One class against the rest. A figure that the patches cannot give is None."""

    patches: int
    precision: float | None
    recall: float | None
    specificity: float | None


@dataclass(frozen=True)
class Scores:
    """All but `named` and `right_when_named` take the likeliest label, as the paper's top-1 does."""

    accuracy: Rate | None
    named: Rate | None
    right_when_named: Rate | None
    foreign_unknown: Rate | None
    """Of the patches whose class the classifier does not have, which count nowhere else."""
    by_class: dict[str, ClassScores]
    confusion: list[list[int]]
    """A row for each true class, and a column for each answer, in the order of `by_class`."""
    fold_accuracies: list[float]


def classify_examples(classifier: Classifier, examples: Sequence[Example]) -> list[Prediction]:
    classifications = classifier.classify([example.patch for example in examples])
    return [Prediction(*pair) for pair in zip(examples, classifications, strict=True)]


def score(labels: Sequence[str], folds: Sequence[Sequence[Prediction]]) -> Scores:
    predictions = [prediction for fold in folds for prediction in fold]
    known = [prediction for prediction in predictions if prediction.example.label in labels]
    foreign = [prediction for prediction in predictions if prediction.example.label not in labels]
    counts = Counter((prediction.example.label, prediction.likeliest) for prediction in known)
    confusion = [[counts[truth, answer] for answer in labels] for truth in labels] if known else []
    return Scores(
        accuracy=Rate.measure(prediction.is_right for prediction in known),
        named=Rate.measure(prediction.is_named for prediction in known),
        right_when_named=Rate.measure(prediction.is_right for prediction in known if prediction.is_named),
        foreign_unknown=Rate.measure(not prediction.is_named for prediction in foreign),
        by_class={labels[index]: _class_scores(confusion, index) for index in range(len(confusion))},
        confusion=confusion,
        fold_accuracies=[_accuracy(fold) for fold in folds] if len(folds) > 1 else [],
    )


def _class_scores(confusion: Sequence[Sequence[int]], index: int) -> ClassScores:
    right = confusion[index][index]
    members = sum(confusion[index])
    others = sum(map(sum, confusion)) - members
    answers = sum(row[index] for row in confusion)
    wrong_answers = answers - right
    return ClassScores(
        patches=members,
        precision=_share(right, answers),
        recall=_share(right, members),
        specificity=_share(others - wrong_answers, others),
    )


def _share(count: int, total: int) -> float | None:
    return count / total if total else None


def _accuracy(predictions: Sequence[Prediction]) -> float:
    return statistics.fmean(prediction.is_right for prediction in predictions)


def headlines(scores: Scores) -> list[tuple[str, str]]:
    rates = {
        "Accuracy, top-1": scores.accuracy,
        f'Named, and not "{UNKNOWN}"': scores.named,
        "Right when named": scores.right_when_named,
        f'Other classes called "{UNKNOWN}"': scores.foreign_unknown,
    }
    lines = [(name, str(rate)) for name, rate in rates.items() if rate]
    if folds := scores.fold_accuracies:
        spread = f"{statistics.fmean(folds):.2%} (lowest {min(folds):.1%}, highest {max(folds):.1%})"
        lines.insert(0, (f"Mean of {len(folds)} folds", spread))
    return lines


def table(scores: Scores) -> list[list[str]]:
    """For the terminal and the report alike."""
    rows = [["Class", "Patches", "Precision", "Recall", "Specificity"]]
    for label, own in scores.by_class.items():
        shares = own.precision, own.recall, own.specificity
        rows.append([label, str(own.patches), *("-" if share is None else f"{share:.1%}" for share in shares)])
    return rows
