"""The optimiser of the default recipes."""

import torch
from torch import nn

_ADAM_RATE, _MUON_RATE, _DECAY = 8e-3, 0.01, 0.02


class Optimiser:
    """Muon for the wide kernels, which it trains much faster than Adam does. Adam for the rest."""

    def __init__(self, network: nn.Module, rate: float = 1) -> None:
        """`network` is channels-last. `rate` scales the usual learning rates."""
        self._kernels = [p for p in network.parameters() if p.ndim == 4 and p.shape[-1] > 1]
        rest = [p for p in network.parameters() if p.ndim < 4 or p.shape[-1] == 1]
        # Muon takes matrices. A channels-last kernel's own memory is one.
        self._matrices = [kernel.detach().permute(0, 2, 3, 1).view(len(kernel), -1) for kernel in self._kernels]
        self._optimisers: tuple[torch.optim.Optimizer, ...] = (
            torch.optim.Muon(self._matrices, rate * _MUON_RATE, weight_decay=_DECAY, momentum=0.9),
            torch.optim.AdamW(rest, rate * _ADAM_RATE, weight_decay=_DECAY),
        )

    def step(self, share: float) -> None:
        """`share` of the run is done: a short warm-up, a plateau, and a long straight descent."""
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = kernel.grad.permute(0, 2, 3, 1).flatten(1)
        rate = min(0.1 + 30 * share, 1, 0.01 + (1 - share) / 0.6)
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = rate * optimiser.defaults["lr"]
            optimiser.step()
