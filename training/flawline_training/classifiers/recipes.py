"""Training a classifier's network: the tuned recipe, and the paper's."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from flawline.scan import Pixels
from flawline_training.augmentation.classical import Transform
from flawline_training.classifiers.networks import Network, convolutions
from flawline_training.classifiers.options import Architecture, Augmentation, ClassifierOptions, Recipe
from flawline_training.data.examples import Example, balanced_odds
from flawline_training.optimiser import Optimiser
from flawline_training.schedule import Progress, Schedule, fast_precision, training_device

_BATCH, _STEPS, _EPOCHS, _SECONDS = 32, 1000, 10, 150
_SMOOTHING, _HARD_SHARE = 0.05, 0.5
_PAPER_BATCH = 10
_PAPER_BINARY = 30, 1e-4, 0.1
"""Epochs, learning rate and weight decay, from its sections 3.4 and 5.4. For more classes, they are its Table 3's."""
_PAPER_CLASSES = {
    Architecture.SURFNET: (100, 7e-4, 0.02),
    Architecture.MULTIVIS: (50, 1e-3, 0.01),
    Architecture.FASTINF: (100, 1e-3, 0.003),
}


class _Batches:
    def __init__(
        self,
        examples: Sequence[Example],
        labels: Sequence[str],
        vary: Callable[[Example], Pixels],
        device: torch.device,
    ) -> None:
        self._examples, self._vary, self._device = examples, vary, device
        self._targets = torch.tensor([labels.index(example.label) for example in examples])

    def of(self, picks: NDArray[np.int64]) -> tuple[Tensor, Tensor]:
        patches = np.stack([self._vary(self._examples[pick]) for pick in picks])
        return torch.from_numpy(patches).to(self._device), self._targets[picks].to(self._device)


def fit(
    examples: Sequence[Example],
    labels: Sequence[str],
    options: ClassifierOptions,
    rng: np.random.Generator,
    progress: Progress,
) -> Network:
    device, paper = training_device(), options.recipe is Recipe.PAPER
    network = Network(*convolutions(options.architecture), len(labels))
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    draw = Transform.scale_crop if paper else Transform.mild

    def vary(example: Example) -> Pixels:
        plain = options.augmentation is Augmentation.NONE
        return example.patch if plain else draw(rng).apply(example.patch, example.mask)[0]

    def shares(seconds: float | None, steps: int) -> Iterator[float]:
        return Schedule.chosen(options.minutes, options.steps, Schedule(seconds, steps, progress)).shares()

    batches, odds = _Batches(examples, labels, vary, device), balanced_odds(examples)
    if paper:
        epochs, rate, decay = _PAPER_BINARY if len(labels) == 2 else _PAPER_CLASSES[options.architecture]
        steps = epochs * len(examples) // _PAPER_BATCH
        epochs_done = (epochs * share for share in shares(None, steps))
        _fit_paper(network, batches, _endless_batches(rng, odds), epochs_done, rate, decay)
    else:
        steps = max(_STEPS, _EPOCHS * len(examples) // _BATCH)
        _fit_tuned(network, batches, odds, shares(_SECONDS, steps), rng)
    return network.cpu().eval()


def _fit_tuned(
    network: Network, batches: _Batches, odds: NDArray[np.float64], shares: Iterator[float], rng: np.random.Generator
) -> None:
    """Most patches are soon easy, so half of each batch is drawn by how wrong the network lately was."""
    optimiser, difficulty = Optimiser(network), np.ones(len(odds))
    for share in shares:
        hard = odds * difficulty
        mixed_odds = (1 - _HARD_SHARE) * odds + _HARD_SHARE * hard / hard.sum()
        picks = rng.choice(len(odds), _BATCH, p=mixed_odds)
        misses = _backpropagate(network, *batches.of(picks), _SMOOTHING)
        optimiser.step(share)
        difficulty[picks] = (difficulty[picks] + misses.square().cpu().numpy()) / 2 + 1e-9


def _fit_paper(
    network: Network,
    batches: _Batches,
    draws: Iterator[NDArray[np.int64]],
    epochs: Iterator[float],
    rate: float,
    decay: float,
) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out")
    optimiser = torch.optim.RMSprop(network.parameters(), rate, weight_decay=decay, foreach=True)
    for epoch, picks in zip(epochs, draws, strict=False):
        _backpropagate(network, *batches.of(picks), smoothing=0)
        optimiser.param_groups[0]["lr"] = rate * 0.8 ** (epoch // 3)
        optimiser.step()


def _endless_batches(rng: np.random.Generator, odds: NDArray[np.float64]) -> Iterator[NDArray[np.int64]]:
    while True:
        yield from rng.choice(len(odds), (1000, _PAPER_BATCH), p=odds)


def _backpropagate(network: Network, patches: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Set the gradients. Returns the probability that each patch's true label did not get."""
    with fast_precision(patches.device):
        logits = network(patches).float()
    network.zero_grad()
    functional.cross_entropy(logits, targets, label_smoothing=smoothing).backward()
    misses: Tensor = 1 - logits.detach().softmax(dim=1).gather(1, targets[:, None])[:, 0]
    return misses
