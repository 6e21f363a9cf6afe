"""The runs that measure accuracy: on NEU by cross-validation, and on magnetic tiles with few defects."""

import functools
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn import metrics

from flawline.classification import GOOD, UNKNOWN
from flawline_bench.accuracy import SEEDS, Figures
from flawline_bench.classifiers.tree import TextureTree
from flawline_bench.item_split import items_of
from flawline_training.classifiers.options import Architecture, Augmentation, ClassifierOptions, Recipe
from flawline_training.classifiers.scores import Outcome
from flawline_training.classifiers.train import train_and_test
from flawline_training.data.examples import Example, collect
from flawline_training.data.folds import Split, hold_out, make_folds

FOLDS, NEU_CLASSES = 10, 6
_FEW_ITEMS = 2
Runs = dict[tuple[str, str], Callable[[], Figures]]


def runs(data: Path) -> Runs:
    neu, tiles = data / "neu", data / "magnetic-tile"
    experiments: dict[str, tuple[ClassifierOptions | None, bool]] = {
        **{str(architecture): (ClassifierOptions(architecture), False) for architecture in Architecture},
        "surfnet-contiguous": (ClassifierOptions(), True),
        "surfnet-paper": (ClassifierOptions(recipe=Recipe.PAPER), False),
        "tree": (None, False),
    }
    found: Runs = {}
    for name, (options, contiguous) in experiments.items():
        for fold in range(FOLDS):
            found[f"neu.{name}", str(fold)] = functools.partial(_neu_fold, neu, options, contiguous, fold)
    for number in range(NEU_CLASSES):
        found["neu.new-class", str(number)] = functools.partial(_new_class, neu, number)
    for augmentation in (Augmentation.NONE, Augmentation.CLASSICAL, Augmentation.NEURAL):
        for seed in SEEDS:
            found[f"tiles.{augmentation}", str(seed)] = functools.partial(_few_defects, tiles, augmentation, seed)
    return found


@functools.cache
def examples_in(folder: Path) -> list[Example]:
    return collect([folder]).examples


def _neu_fold(folder: Path, options: ClassifierOptions | None, contiguous: bool, fold: int) -> Figures:
    split = make_folds(examples_in(folder), FOLDS, 0, contiguous=contiguous)[fold]
    if options is None:
        started, tree = time.process_time(), TextureTree(split.learnt)
        seconds = time.process_time() - started
        wrong = [example.path.name for example in split.tested if tree.classify(example.patch) != example.label]
        return {"tested": len(split.tested), "wrong": wrong, "training_s": seconds}
    outcomes, figures = _test(split, replace(options, seed=fold))
    return figures | {"wrong": [outcome.example.path.name for outcome in outcomes if not outcome.right]}


def _new_class(folder: Path, number: int) -> Figures:
    """What is said of a kind that training never showed."""
    examples = examples_in(folder)
    label = sorted({example.label for example in examples})[number]
    learnt = hold_out([example for example in examples if example.label != label], 0, contiguous=False).learnt
    return {"label": label} | _test(Split(learnt, [e for e in examples if e.label == label]), ClassifierOptions())[1]


def _few_defects(folder: Path, augmentation: Augmentation, seed: int) -> Figures:
    """Classes count equally, since most patches are good."""
    split = few_defects_split(examples_in(folder), seed)
    outcomes, figures = _test(split, ClassifierOptions(augmentation=augmentation, seed=seed))
    truth, answers = np.array([(outcome.example.label, outcome.best) for outcome in outcomes]).T
    return figures | {
        "accuracy": metrics.balanced_accuracy_score(truth, answers),
        "binary_accuracy": metrics.balanced_accuracy_score(truth == GOOD, answers == GOOD),
        "defects_tested": int((truth != GOOD).sum()),
    }


def few_defects_split(examples: list[Example], seed: int) -> Split:
    """Two tiles of each kind and half of the flawless ones to learn from, and every other tile to test."""
    rng, items = np.random.default_rng(seed), items_of([example.path for example in examples])
    kinds = {item: set[str]() for item in sorted(set(items.values()))}
    for example in examples:
        kinds[items[example.path]].update({example.label} - {GOOD})
    chosen = set[str]()
    for kind in sorted({example.label for example in examples}):
        own = [item for item, labels in kinds.items() if labels == {kind} - {GOOD}]
        chosen.update(rng.permutation(own)[: len(own) // 2 if kind == GOOD else _FEW_ITEMS].tolist())
    return Split(*([e for e in examples if (items[e.path] in chosen) == side] for side in (True, False)))


def _test(split: Split, options: ClassifierOptions) -> tuple[list[Outcome], Figures]:
    started = time.process_time()
    _, outcomes = train_and_test("benchmark", split, options)
    named = [outcome for outcome in outcomes if outcome.found.label != UNKNOWN]
    return outcomes, {
        "defects_learnt": sum(example.label != GOOD for example in split.learnt),
        "tested": len(outcomes),
        "named": len(named),
        "named_wrongly": sum(not outcome.right for outcome in named),
        "training_s": time.process_time() - started,
    }
