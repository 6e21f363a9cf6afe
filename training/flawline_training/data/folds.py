"""Splitting examples, so that each class is in every fold and no item is in two."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from flawline.errors import FlawlineError
from flawline_training.data.examples import Example

_SINGLE_FOLD_OF = 5
"""A single fold is the first of this many."""


@dataclass(frozen=True)
class Fold:
    """Examples to learn from, and others to test on."""

    learnt: list[Example]
    tested: list[Example]

    @classmethod
    def testing(cls, examples: Sequence[Example], is_tested: Callable[[Example], bool]) -> Self:
        learnt = [example for example in examples if not is_tested(example)]
        return cls(learnt, [example for example in examples if is_tested(example)])


def make_folds(examples: Sequence[Example], count: int, seed: int, *, contiguous: bool) -> list[Fold]:
    """Each example is tested in exactly one of them. `contiguous` keeps neighbouring files together."""
    if generated := next((example for example in examples if example.generated), None):
        raise FlawlineError(
            f"{generated.path} was generated from images that the folds would test: "
            "leave it out, and use --augment neural, which trains generators inside each fold"
        )
    fold_numbers = _assign_items(examples, count, seed, contiguous, seen=())
    if len(set(fold_numbers.values())) < count:
        raise FlawlineError(f"there are too few different items for {count} folds")
    return [_fold(examples, fold_numbers, number) for number in range(count)]


def single_fold(examples: Sequence[Example], seed: int, *, contiguous: bool, seen: Collection[str] = ()) -> Fold:
    """It tests about a fifth of each class's real items, from those of which no generator has `seen` an image."""
    return _fold(examples, _assign_items(examples, _SINGLE_FOLD_OF, seed, contiguous, seen), 0)


def _fold(examples: Sequence[Example], fold_numbers: Mapping[Example, int], number: int) -> Fold:
    return Fold.testing(examples, lambda example: fold_numbers.get(example) == number)


def _assign_items(
    examples: Sequence[Example], count: int, seed: int, contiguous: bool, seen: Collection[str]
) -> dict[Example, int]:
    """The number of the fold that tests each example. Generated examples, and items that were `seen`, have none."""
    rng = np.random.default_rng(seed)
    seen_items = {(example.label, example.item) for example in examples if example.fingerprint in seen}
    classes = defaultdict[str, dict[int, list[Example]]](dict)
    for example in examples:
        if not example.generated:
            classes[example.label].setdefault(example.item, []).append(example)

    fold_numbers = dict[Example, int]()
    for label, items in sorted(classes.items()):
        if len(items) < 2:
            raise FlawlineError(f"the class {label} has images of only one item: it needs two, and 20 are better")
        order = list(items) if contiguous else rng.permutation(list(items)).tolist()
        assigned, total = 0, sum(map(len, items.values()))
        for item in order:
            if (label, item) in seen_items:
                continue
            number = count * assigned // total
            assigned += len(items[item])
            if assigned == total:
                # With its last item in the first fold too, nothing of the class would be left to learn from.
                number = max(number, 1)
            fold_numbers.update(dict.fromkeys(items[item], number))
    return fold_numbers
