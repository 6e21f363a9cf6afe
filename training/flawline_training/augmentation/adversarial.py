"""Adversarial training, as both generators do it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from flawline.scan import Floats, Pixels
from flawline_training.augmentation.options import GeneratorOptions, GeneratorSize
from flawline_training.schedule import Progress, Schedule, fast_precision, training_device

_PAPER_EPOCHS, _PAPER_RATE = 200, 2e-4
_SMALL_SECONDS, _SMALL_RATE = 180, 1e-3
_REAL, _FAKE = 1, 0
"""What a critic should answer."""


@dataclass(frozen=True)
class CriticInput:
    """A batch of real images and one of generated ones, with the critic that must tell them apart."""

    critic: nn.Module
    real: Tensor
    fake: Tensor


def to_logs(pixels: Pixels) -> Floats:
    """About -2 to 1. A defect takes a share of the light, which in logarithms is the same at any exposure."""
    return np.log((pixels + np.float32(8)) / 96, dtype=np.float32)


def from_logs(logs: Tensor) -> Pixels:
    return np.asarray((96 * logs.float().exp() - 8).round().clamp(0, 255).cpu(), np.uint8)


def as_batch(images: Sequence[Floats]) -> Tensor:
    """Each is (channels, lines, width)."""
    return torch.from_numpy(np.stack(images)).to(training_device(), memory_format=torch.channels_last)


def train_adversarially(
    generators: Sequence[nn.Module],
    critics: Sequence[nn.Module],
    draw_batch: Callable[[], tuple[Tensor, list[CriticInput]]],
    options: GeneratorOptions,
    small_steps: int,
    example_count: int,
    progress: Progress,
) -> None:
    """`draw_batch` runs the generators, and returns their reconstruction loss and what each critic is to judge.

    The small size trains for `small_steps`, and the paper's for its epochs of `example_count` steps.
    """
    if options.size is GeneratorSize.PAPER:
        full_rate, usual = _PAPER_RATE, Schedule(None, _PAPER_EPOCHS * example_count, progress)
    else:
        full_rate, usual = _SMALL_RATE, Schedule(_SMALL_SECONDS, small_steps, progress)
    device = training_device()
    all_generators, all_critics = nn.ModuleList(generators), nn.ModuleList(critics)
    for networks in (all_generators, all_critics):
        networks.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    generator_optimiser, critic_optimiser = _adam(all_generators), _adam(all_critics)

    for share in Schedule.chosen(options.minutes, options.steps, usual).shares():
        # Level for the first half of the run, and then falling to zero.
        rate = full_rate * min(1, 2 - 2 * share)

        all_critics.requires_grad_(False)
        with fast_precision(device):
            reconstruction_loss, batches = draw_batch()
            loss = reconstruction_loss + sum(_error(batch.critic(batch.fake), _REAL) for batch in batches)
        _step(generator_optimiser, loss, rate)

        all_critics.requires_grad_(True)
        with fast_precision(device):
            critic_losses = [_critic_loss(batch) for batch in batches]
        _step(critic_optimiser, torch.stack(critic_losses).sum(), rate)
    all_generators.eval().requires_grad_(False)


def _adam(networks: nn.Module) -> torch.optim.Adam:
    """Each step sets its own rate."""
    return torch.optim.Adam(networks.parameters(), betas=(0.5, 0.999), foreach=True)


def _critic_loss(batch: CriticInput) -> Tensor:
    on_real = _error(batch.critic(batch.real), _REAL)
    on_fake = _error(batch.critic(batch.fake.detach()), _FAKE)
    return (on_real + on_fake) / 2


def _error(judgements: Tensor, wanted: float) -> Tensor:
    """The GAN loss is least squares."""
    return (judgements.float() - wanted).square().mean()


def _step(optimiser: torch.optim.Optimizer, loss: Tensor, rate: float) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.param_groups[0]["lr"] = rate
    optimiser.step()
