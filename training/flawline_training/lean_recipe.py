"""Training the lean network."""

import numpy as np
import torch
from torch import nn

from flawline_training.lean_loss import lean_loss
from flawline_training.material import Material
from flawline_training.mining import Miner
from flawline_training.networks import Lean
from flawline_training.schedule import Schedule, fast_precision, training_device
from flawline_training.windows import WindowSampler

STEPS = 3000
_BATCH = 32
_ADAM_RATE, _MUON_RATE, _DECAY = 8e-3, 0.01, 0.02
_REFINING = 0.1
"""The share of those rates for a network that is already trained."""
_MINING_ROUNDS = 12
_MINING_FROM_STEP = 200
"""Before this, false alarms tell nothing, and looking for them would use up a short run."""


def train_lean(material: Material, schedule: Schedule, rng: np.random.Generator, start: Lean | None = None) -> Lean:
    device = training_device()
    network = (start or Lean()).train()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = _Optimiser(network)
    sampler, miner = WindowSampler(rng, material), Miner(rng, material, device)
    next_round = 2
    for step, share in enumerate(schedule.shares()):
        if share * _MINING_ROUNDS >= next_round and step >= _MINING_FROM_STEP:
            next_round = int(share * _MINING_ROUNDS) + 1
            sampler.hard_spots = miner.hard_spots(network)
        with fast_precision(device):
            loss = lean_loss(network, sampler.batch(_BATCH), device)
        network.zero_grad()
        loss.backward()
        # A short warm-up, a plateau, and a long straight descent.
        optimiser.step(min(0.1 + 30 * share, 1, 0.01 + (1 - share) / 0.6) * (_REFINING if start else 1))
    return network.cpu().eval()


class _Optimiser:
    """Muon for the wide kernels, which it trains much faster than Adam does. Adam for the rest."""

    def __init__(self, network: nn.Module) -> None:
        self._kernels = [p for p in network.parameters() if p.ndim == 4 and p.shape[-1] > 1]
        rest = [p for p in network.parameters() if p.ndim < 4 or p.shape[-1] == 1]
        # Muon takes matrices. A channels-last kernel's own memory is one.
        self._matrices = [kernel.detach().permute(0, 2, 3, 1).view(len(kernel), -1) for kernel in self._kernels]
        self._optimisers: tuple[torch.optim.Optimizer, ...] = (
            torch.optim.Muon(self._matrices, _MUON_RATE, weight_decay=_DECAY, momentum=0.9),
            torch.optim.AdamW(rest, _ADAM_RATE, weight_decay=_DECAY),
        )

    def step(self, rate: float) -> None:
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = kernel.grad.permute(0, 2, 3, 1).flatten(1)
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = rate * optimiser.defaults["lr"]
            optimiser.step()
