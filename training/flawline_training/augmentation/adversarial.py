"""Adversarial training, as both generators do it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from flawline.scan import Floats, Pixels
from flawline_training.augmentation.options import GeneratorOptions, Size
from flawline_training.schedule import Progress, Schedule, fast_precision, training_device

_PAPER_EPOCHS, _PAPER_RATE = 200, 2e-4
_SMALL_SECONDS, _SMALL_RATE = 180, 1e-3


@dataclass(frozen=True)
class Match:
    """What one critic is shown."""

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


def run_contest(
    generators: Sequence[nn.Module],
    critics: Sequence[nn.Module],
    play: Callable[[], tuple[Tensor, list[Match]]],
    options: GeneratorOptions,
    small_steps: int,
    examples: int,
    progress: Progress,
) -> None:
    """`play` draws a batch, and returns the generators' own loss and the matches. The GAN loss is least squares."""
    device, paper = training_device(), options.size is Size.PAPER
    sides = nn.ModuleList(generators), nn.ModuleList(critics)
    for side in sides:
        side.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    rate = _PAPER_RATE if paper else _SMALL_RATE
    forging, judging = (torch.optim.Adam(side.parameters(), rate, (0.5, 0.999), foreach=True) for side in sides)
    usual = Schedule(None if paper else _SMALL_SECONDS, _PAPER_EPOCHS * examples if paper else small_steps, progress)
    for share in Schedule.chosen(options.minutes, options.steps, usual).shares():
        sides[1].requires_grad_(False)
        with fast_precision(device):
            loss, matches = play()
            loss = loss + sum(_error(match.critic(match.fake), 1) for match in matches)
        _step(forging, loss, rate * min(1, 2 - 2 * share))
        sides[1].requires_grad_(True)
        with fast_precision(device):
            verdicts = [(match.critic(match.real), match.critic(match.fake.detach())) for match in matches]
        loss = torch.stack([_error(real, 1) + _error(fake, 0) for real, fake in verdicts]).sum() / 2
        _step(judging, loss, rate * min(1, 2 - 2 * share))
    sides[0].eval().requires_grad_(False)


def _error(verdicts: Tensor, wanted: float) -> Tensor:
    return (verdicts.float() - wanted).square().mean()


def _step(optimiser: torch.optim.Optimizer, loss: Tensor, rate: float) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.param_groups[0]["lr"] = rate
    optimiser.step()
