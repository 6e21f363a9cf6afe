"""New examples from real ones. A generator sees what it is given here, and nothing else."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from flawline.classification import GOOD
from flawline.errors import FlawlineError
from flawline.mask import Bools
from flawline.scan import Pixels
from flawline_engine.allocator import keep_freed_memory
from flawline_training.augmentation.classical import Transform
from flawline_training.augmentation.cyclegan import CycleGan
from flawline_training.augmentation.labels import draw_label
from flawline_training.augmentation.options import GeneratorOptions, GeneratorSize, Method
from flawline_training.augmentation.pix2pix import Pix2pix
from flawline_training.data.examples import Example
from flawline_training.schedule import Progress, stages

_GOOD_HOSTS = 0.5
"""The other new defects go where a real one of their kind was, since some kinds belong to a place, such as an edge."""


@dataclass(frozen=True)
class Generated:
    method: Method
    example: Example
    origin: Pixels
    """What it was made from: a real patch, or for pix2pix the label."""


def generate(
    real: Sequence[Example],
    options: GeneratorOptions,
    other: Sequence[Pixels] = (),
    labels: Mapping[str, Sequence[Bools]] | None = None,
    progress: Progress = lambda _: None,
) -> Iterator[Generated]:
    """`other` holds patches of a second, good surface. `labels`, by kind, take the place of drawn ones."""
    possible = Method.possible(real)
    if Method.PIX2PIX not in possible and (labels or Method.PIX2PIX in options.methods):
        raise FlawlineError("pix2pix learns from masks: add NAME_mask.png beside each defect's image")
    if strangers := set(labels or ()) - {example.label for example in real if example.mask is not None}:
        raise FlawlineError(f"there are labels for {min(strangers)}, but no images of that kind with masks")
    keep_freed_memory()
    trained = [method for method in options.methods if method is not Method.CLASSICAL]
    reports = dict(zip(trained, stages(progress, len(trained)), strict=True))
    for method in options.methods:
        torch.manual_seed(options.seed)
        rng = np.random.default_rng([options.seed, list(Method).index(method)])
        match method:
            case Method.CLASSICAL:
                yield from _transformed(real, options, rng)
            case Method.PIX2PIX:
                yield from _painted(real, labels or {}, options, rng, reports[method])
            case Method.CYCLEGAN:
                yield from _translated(real, other, options, rng, reports[method])


def _draws(real: Sequence[Example], count: int, rng: np.random.Generator) -> Iterator[Example]:
    """`count` of each class, and none twice before all have been drawn."""
    classes = defaultdict[str, list[Example]](list)
    for example in real:
        classes[example.label].append(example)
    for _, members in sorted(classes.items()):
        yield from (members[pick] for pick in np.resize(rng.permutation(len(members)), count))


def _generated(method: Method, like: Example, patch: Pixels, mask: Bools | None, origin: Pixels) -> Generated:
    return Generated(method, replace(like, patch=patch, mask=mask, generated=True), origin)


def _transformed(real: Sequence[Example], options: GeneratorOptions, rng: np.random.Generator) -> Iterator[Generated]:
    for example in _draws(real, options.count, rng):
        patch, mask = Transform.strong(rng).apply(example.patch, example.mask)
        yield _generated(Method.CLASSICAL, example, patch, mask, example.patch)


def _painted(
    real: Sequence[Example],
    labels: Mapping[str, Sequence[Bools]],
    options: GeneratorOptions,
    rng: np.random.Generator,
    progress: Progress,
) -> Iterator[Generated]:
    defects = [example for example in real if example.mask is not None]
    good = [example for example in real if example.label == GOOD]
    generator = Pix2pix(defects, good or defects, options, rng, progress)
    for number, example in enumerate(_draws(defects, options.count, rng)):
        assert example.mask is not None
        given = labels.get(example.label)
        label = given[number % len(given)] if given else draw_label(rng, example.mask)
        host = example
        if good and (given or rng.random() < _GOOD_HOSTS):
            # Of a few, the one whose scale is nearest.
            hosts = (good[pick] for pick in rng.integers(len(good), size=8))
            host = min(hosts, key=lambda candidate: abs(candidate.side_px - example.side_px))
        elif options.size is GeneratorSize.SMALL:
            label = label | example.mask
        patch = generator.paint(example.label, label, host)
        yield _generated(Method.PIX2PIX, replace(example, side_px=host.side_px), patch, label, label * np.uint8(255))


def _translated(
    real: Sequence[Example],
    other: Sequence[Pixels],
    options: GeneratorOptions,
    rng: np.random.Generator,
    progress: Progress,
) -> Iterator[Generated]:
    """Without a second surface, the two are the darker and the brighter half of this one."""
    good = [example for example in real if example.label == GOOD]
    patches = sorted((example.patch for example in good or real), key=np.mean)
    if not other and len(patches) < 2:
        raise FlawlineError("CycleGAN needs two images of the surface, or a second surface with --other")
    half = len(patches) // 2
    surfaces = (patches, other) if other else (patches[:half], patches[half:])
    generator = CycleGan(surfaces, options, rng, progress)
    median_level = statistics.median(float(patch.mean()) for patch in patches)
    for number, example in enumerate(_draws(real, options.count, rng)):
        mirroring = Transform(Transform.strong(rng).mirrors)
        origin, mask = mirroring.apply(example.patch, example.mask)
        if not other:
            into = 1 if example.patch.mean() < median_level else 0
        elif example.label == GOOD and number % 2:
            # Every second good image comes the other way, from the second surface to this one.
            origin, into = other[int(rng.integers(len(other)))], 0
        else:
            into = 1
        yield _generated(Method.CYCLEGAN, example, generator.translate(origin, into), mask, origin)
