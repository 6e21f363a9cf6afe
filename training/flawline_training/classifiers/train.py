"""From labelled patches to a checked classifier."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch

from flawline.classification import GOOD
from flawline.metadata import ClassifierMetadata
from flawline.scan import Pixels
from flawline_engine.allocator import keep_freed_memory
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.model import ClassifierModel
from flawline_training.augmentation.generate import generate
from flawline_training.augmentation.options import GeneratorOptions, Method
from flawline_training.classifiers.export import export
from flawline_training.classifiers.networks import Network
from flawline_training.classifiers.options import Augmentation, ClassifierOptions
from flawline_training.classifiers.recipes import fit
from flawline_training.classifiers.scores import Outcome, classify_examples
from flawline_training.data.examples import Example
from flawline_training.data.folds import Split
from flawline_training.schedule import Progress, stages

_CHECKED, _FEW_ITEMS = 32, 10
_log = logging.getLogger(__name__)


def train_classifier(
    name: str,
    examples: Sequence[Example],
    options: ClassifierOptions,
    seen: Collection[str] = (),
    progress: Progress = lambda _: None,
) -> ClassifierModel:
    """It learns from `examples` and nothing else. The generated ones among them were made from `seen`."""
    keep_freed_memory()
    labels = sorted({example.label for example in examples})
    trained_on = tuple(sorted({*seen, *(example.fingerprint for example in examples)}))
    if options.augmentation is Augmentation.NEURAL or (options.augmentation is Augmentation.AUTO and _few(examples)):
        real = [example for example in examples if not example.generated] or examples
        methods = tuple(method for method in Method.possible(real) if method is not Method.CLASSICAL)
        _log.info(
            "Training %s first, to generate more patches. `--augment classical` is quicker", " and ".join(methods)
        )
        options = replace(options, minutes=options.minutes and options.minutes / (len(methods) + 1))
        plan = GeneratorOptions(methods, minutes=options.minutes, steps=options.steps, seed=options.seed)
        generating, progress = stages(progress, 2)
        examples = [*examples, *(made.example for made in generate(real, plan, progress=generating))]
    torch.manual_seed(options.seed)
    rng = np.random.default_rng(options.seed)
    network = fit(examples, labels, options, rng, progress)
    patches = [examples[pick].patch for pick in rng.integers(len(examples), size=_CHECKED)]
    return package(name, options.architecture, network, labels, patches, options, trained_on)


def _few(examples: Sequence[Example]) -> bool:
    """Whether pix2pix has a kind to make up for and good surface to paint it on, and has not yet done so."""
    items = Counter(label for label, _ in {(e.label, e.item) for e in examples if e.mask is not None})
    scarce = min(items.values(), default=_FEW_ITEMS) < _FEW_ITEMS
    return scarce and any(e.label == GOOD for e in examples) and not any(e.generated for e in examples)


def package(
    name: str,
    architecture: str,
    network: Network,
    labels: Sequence[str],
    patches: Sequence[Pixels],
    options: ClassifierOptions,
    trained_on: tuple[str, ...],
) -> ClassifierModel:
    """The export is checked on `patches`, one of which becomes the known answer."""
    graph, confidences = export(network, patches)
    # The surest answer is the one that rounding changes least.
    surest = int(confidences.max(axis=1).argmax())
    metadata = ClassifierMetadata(
        name=name,
        architecture=architecture,
        labels=tuple(labels),
        min_confidence=options.min_confidence,
        known_patch=patches[surest].tobytes(),
        known_confidences=tuple(confidences[surest].tolist()),
        bits=options.bits,
        trained_on=trained_on,
    )
    return ClassifierModel.create(graph, metadata)


def train_and_test(
    name: str, split: Split, options: ClassifierOptions, seen: Collection[str] = (), progress: Progress = lambda _: None
) -> tuple[ClassifierModel, list[Outcome]]:
    """The test goes through the exported file, on the engine that will serve it."""
    model = train_classifier(name, split.learnt, options, seen, progress)
    with Classifier.open(model) as classifier:
        return model, classify_examples(classifier, split.tested)
