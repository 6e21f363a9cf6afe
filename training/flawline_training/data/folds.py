"""Splitting examples, so that each class is in every fold and no item is in two."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from flawline.errors import FlawlineError
from flawline_training.data.examples import Example

HOLD_OUT_FOLDS = 5


@dataclass(frozen=True)
class Split:
    learnt: list[Example]
    tested: list[Example]


def make_folds(examples: Sequence[Example], count: int, seed: int, *, contiguous: bool) -> list[Split]:
    """`contiguous` keeps neighbouring files together."""
    if generated := next((example for example in examples if example.generated), None):
        raise FlawlineError(
            f"{generated.path} was generated from images that the folds would test: "
            "leave it out, and use --augment neural, which trains generators inside each fold"
        )
    numbers = _fold_numbers(examples, count, seed, contiguous, ())
    if len(set(numbers)) < count:
        raise FlawlineError(f"there are too few different items for {count} folds")
    return [_split(examples, [number == fold for number in numbers]) for fold in range(count)]


def hold_out(examples: Sequence[Example], seed: int, *, contiguous: bool, seen: Collection[str] = ()) -> Split:
    """About a fifth of each class's real items, from those of which no generator has `seen` an image."""
    return _split(examples, [number == 0 for number in _fold_numbers(examples, HOLD_OUT_FOLDS, seed, contiguous, seen)])


def _split(examples: Sequence[Example], tested: Sequence[bool]) -> Split:
    sides = ([e for e, flag in zip(examples, tested, strict=True) if flag == side] for side in (False, True))
    return Split(*sides)


def _fold_numbers(
    examples: Sequence[Example], count: int, seed: int, contiguous: bool, seen: Collection[str]
) -> list[int]:
    """Below zero for what must not be tested."""
    rng, sizes = np.random.default_rng(seed), defaultdict[str, Counter[int]](Counter)
    used = {(example.label, example.item) for example in examples if example.fingerprint in seen}
    for example in examples:
        if not example.generated:
            sizes[example.label][example.item] += 1
    folds = {}
    for label, items in sorted(sizes.items()):
        if len(items) < 2:
            raise FlawlineError(f"the class {label} has images of only one item: it needs two, and 20 are better")
        order, before = list(items) if contiguous else rng.permutation(list(items)).tolist(), 0
        for item in (item for item in order if (label, item) not in used):
            # The last item is never in the first fold, which would leave nothing of its class to learn from.
            folds[label, item] = max(count * before // items.total(), before + items[item] == items.total())
            before += items[item]
    return [-1 if example.generated else folds.get((example.label, example.item), -1) for example in examples]
