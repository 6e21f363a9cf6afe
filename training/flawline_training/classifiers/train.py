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
from flawline_engine.model import ClassifierModel
from flawline_training.augmentation.generate import generate
from flawline_training.augmentation.options import GeneratorOptions, Method
from flawline_training.classifiers.export import export
from flawline_training.classifiers.graph import CONTRACT
from flawline_training.classifiers.networks import Network
from flawline_training.classifiers.options import Augmentation, ClassifierOptions
from flawline_training.classifiers.recipes import fit
from flawline_training.data.examples import Example
from flawline_training.schedule import Progress, stages

_CHECKED_PATCHES = 32
_FEW_ITEMS = 10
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
    if _needs_generators(examples, options.augmentation):
        real = [example for example in examples if not example.generated] or examples
        methods = tuple(method for method in Method.possible(real) if method is not Method.CLASSICAL)
        _log.info(
            "Training %s first, to generate more patches. `--augment classical` is quicker", " and ".join(methods)
        )
        if options.minutes:
            # The generators and the classifier get equal shares of the time.
            options = replace(options, minutes=options.minutes / (len(methods) + 1))
        generator_options = GeneratorOptions(methods, minutes=options.minutes, steps=options.steps, seed=options.seed)
        generating, progress = stages(progress, 2)
        examples = [*examples, *(new.example for new in generate(real, generator_options, progress=generating))]
    torch.manual_seed(options.seed)
    rng = np.random.default_rng(options.seed)
    network = fit(examples, labels, options, rng, progress)
    patches = [examples[pick].patch for pick in rng.integers(len(examples), size=_CHECKED_PATCHES)]
    return to_model(name, options.architecture, network, labels, patches, options, trained_on)


def _needs_generators(examples: Sequence[Example], augmentation: Augmentation) -> bool:
    """`auto`: where pix2pix has a scarce kind to paint and good surface to paint on, and has not yet done so."""
    if augmentation is not Augmentation.AUTO:
        return augmentation is Augmentation.NEURAL
    masked_items = {(example.label, example.item) for example in examples if example.mask is not None}
    items_by_kind = Counter(label for label, _ in masked_items)
    has_scarce_kind = any(count < _FEW_ITEMS for count in items_by_kind.values())
    has_good = any(example.label == GOOD for example in examples)
    has_generated = any(example.generated for example in examples)
    return has_scarce_kind and has_good and not has_generated


def to_model(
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
        contract=CONTRACT,
        labels=tuple(labels),
        min_confidence=options.min_confidence,
        known_patch=patches[surest].tobytes(),
        known_confidences=tuple(confidences[surest].tolist()),
        bits=options.bits,
        trained_on=trained_on,
    )
    return ClassifierModel.create(graph, metadata)
