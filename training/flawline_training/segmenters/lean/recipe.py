"""Training the lean network."""

import numpy as np
import torch

from flawline_training.optimiser import Optimiser
from flawline_training.schedule import Schedule, fast_precision, training_device
from flawline_training.segmenters.lean.loss import lean_loss
from flawline_training.segmenters.lean.mining import Miner
from flawline_training.segmenters.lean.network import Lean
from flawline_training.segmenters.lean.windows import WindowSampler
from flawline_training.segmenters.material import Material

STEPS = 3000
_BATCH = 32
_REFINING = 0.1
"""The share of the usual learning rates for a network that is already trained."""
_MINING_ROUNDS = 12
_MINING_FROM_STEP = 200
"""Before this, false alarms tell nothing, and looking for them would use up a short run."""


def train_lean(material: Material, schedule: Schedule, rng: np.random.Generator, start: Lean | None = None) -> Lean:
    device = training_device()
    network = (start or Lean()).train()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = Optimiser(network, _REFINING if start else 1)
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
        optimiser.step(share)
    return network.cpu().eval()
