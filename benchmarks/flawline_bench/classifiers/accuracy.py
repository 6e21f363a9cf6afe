"""The runs that measure accuracy: on NEU by cross-validation, and on magnetic tiles with few defects."""

import functools
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn import metrics

from flawline.classification import GOOD
from flawline_bench.accuracy import SEEDS, Figures
from flawline_bench.classifiers.tree import TextureTree
from flawline_bench.item_split import items_of
from flawline_training.classifiers.options import Architecture, Augmentation, ClassifierOptions, Recipe
from flawline_training.classifiers.scores import Prediction
from flawline_training.classifiers.validation import plan_cross_validation, train_and_test
from flawline_training.data.examples import Example, collect
from flawline_training.data.folds import Fold, single_fold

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
            found[f"neu.{name}", str(fold)] = functools.partial(_test_neu_fold, neu, options, contiguous, fold)
    for number in range(NEU_CLASSES):
        found["neu.new-class", str(number)] = functools.partial(_test_new_class, neu, number)
    for augmentation in (Augmentation.NONE, Augmentation.CLASSICAL, Augmentation.NEURAL):
        for seed in SEEDS:
            found[f"tiles.{augmentation}", str(seed)] = functools.partial(_test_few_defects, tiles, augmentation, seed)
    return found


@functools.cache
def examples_in(folder: Path) -> list[Example]:
    return collect([folder]).examples


def neu_fold(folder: Path, number: int, *, contiguous: bool) -> Fold:
    """One of the folds of `train-classifier --folds`. They are run singly, so that each can be stored as it ends."""
    return plan_cross_validation(examples_in(folder), FOLDS, seed=0, contiguous=contiguous).folds[number]


def _test_neu_fold(folder: Path, options: ClassifierOptions | None, contiguous: bool, number: int) -> Figures:
    """Without `options`, the decision tree is tested."""
    fold = neu_fold(folder, number, contiguous=contiguous)
    if options is None:
        return _test_tree(fold)
    predictions, figures = _test_network(fold, replace(options, seed=number))
    return figures | {"wrong": [prediction.example.path.name for prediction in predictions if not prediction.is_right]}


def _test_new_class(folder: Path, number: int) -> Figures:
    """What is said of a kind that training never showed."""
    examples = examples_in(folder)
    label = sorted({example.label for example in examples})[number]
    by_class = Fold.testing(examples, lambda example: example.label == label)
    learnt = single_fold(by_class.learnt, seed=0, contiguous=False).learnt
    _, figures = _test_network(Fold(learnt, by_class.tested), ClassifierOptions())
    return {"label": label} | figures


def _test_few_defects(folder: Path, augmentation: Augmentation, seed: int) -> Figures:
    """Classes count equally, since most patches are good."""
    fold = few_defects_fold(examples_in(folder), seed)
    predictions, figures = _test_network(fold, ClassifierOptions(augmentation=augmentation, seed=seed))
    truth = np.array([prediction.example.label for prediction in predictions])
    answers = np.array([prediction.likeliest for prediction in predictions])
    return figures | {
        "accuracy": metrics.balanced_accuracy_score(truth, answers),
        "binary_accuracy": metrics.balanced_accuracy_score(truth == GOOD, answers == GOOD),
        "defects_tested": int((truth != GOOD).sum()),
    }


def few_defects_fold(examples: list[Example], seed: int) -> Fold:
    """Two tiles of each kind and half of the flawless ones to learn from, and every other tile to test."""
    rng = np.random.default_rng(seed)
    tile_of = items_of([example.path for example in examples])
    defect_kinds = {tile: set[str]() for tile in sorted(set(tile_of.values()))}
    for example in examples:
        if example.label != GOOD:
            defect_kinds[tile_of[example.path]].add(example.label)
    learnt_tiles = set[str]()
    for label in sorted({example.label for example in examples}):
        wanted_kinds = set() if label == GOOD else {label}
        tiles = [tile for tile, kinds in defect_kinds.items() if kinds == wanted_kinds]
        count = len(tiles) // 2 if label == GOOD else _FEW_ITEMS
        learnt_tiles.update(rng.permutation(tiles)[:count].tolist())
    return Fold.testing(examples, lambda example: tile_of[example.path] not in learnt_tiles)


def _test_tree(fold: Fold) -> Figures:
    started = time.process_time()
    tree = TextureTree(fold.learnt)
    training_s = time.process_time() - started
    wrong = [example.path.name for example in fold.tested if tree.classify(example.patch) != example.label]
    return {"tested": len(fold.tested), "wrong": wrong, "training_s": training_s}


def _test_network(fold: Fold, options: ClassifierOptions) -> tuple[list[Prediction], Figures]:
    started = time.process_time()
    _, predictions = train_and_test("benchmark", fold, options)
    named = [prediction for prediction in predictions if prediction.is_named]
    return predictions, {
        "defects_learnt": sum(example.label != GOOD for example in fold.learnt),
        "tested": len(predictions),
        "named": len(named),
        "named_wrongly": sum(not prediction.is_right for prediction in named),
        "training_s": time.process_time() - started,
    }
