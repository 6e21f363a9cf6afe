"""Measuring a classifier on patches that it has never seen."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from sklearn import metrics

from flawline.classification import UNKNOWN, Classification
from flawline_engine.inspection.classifier import Classifier
from flawline_training.data.examples import Example
from flawline_training.evaluation.segmenter import Rate


@dataclass(frozen=True)
class Outcome:
    example: Example
    found: Classification

    @property
    def best(self) -> str:
        """The likeliest label, however unsure."""
        return max(self.found.confidences, key=self.found.confidences.__getitem__)

    @property
    def right(self) -> bool:
        return self.best == self.example.label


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


def classify_examples(classifier: Classifier, examples: Sequence[Example]) -> list[Outcome]:
    return list(map(Outcome, examples, classifier.classify([example.patch for example in examples])))


def score(labels: Sequence[str], folds: Sequence[Sequence[Outcome]]) -> Scores:
    everything = [outcome for fold in folds for outcome in fold]
    outcomes = [outcome for outcome in everything if outcome.example.label in labels]
    truth, answers = [outcome.example.label for outcome in outcomes], [outcome.best for outcome in outcomes]
    by_class, confusion = {}, []
    if outcomes:
        tables = metrics.multilabel_confusion_matrix(truth, answers, labels=list(labels)).tolist()
        for label, ((true_no, false_yes), (false_no, true_yes)) in zip(labels, tables, strict=True):
            pairs = (true_yes, false_yes), (true_yes, false_no), (true_no, false_yes)
            shares = (right / (right + wrong) if right + wrong else None for right, wrong in pairs)
            by_class[label] = ClassScores(true_yes + false_no, *shares)
        confusion = metrics.confusion_matrix(truth, answers, labels=list(labels)).tolist()
    return Scores(
        accuracy=Rate.measure(outcome.right for outcome in outcomes),
        named=Rate.measure(outcome.found.label != UNKNOWN for outcome in outcomes),
        right_when_named=Rate.measure(outcome.right for outcome in outcomes if outcome.found.label != UNKNOWN),
        foreign_unknown=Rate.measure(o.found.label == UNKNOWN for o in everything if o.example.label not in labels),
        by_class=by_class,
        confusion=confusion,
        fold_accuracies=[statistics.fmean(o.right for o in fold) for fold in folds] if len(folds) > 1 else [],
    )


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
    for label, c in scores.by_class.items():
        shares = ("-" if share is None else f"{share:.1%}" for share in (c.precision, c.recall, c.specificity))
        rows.append([label, str(c.patches), *shares])
    return rows
