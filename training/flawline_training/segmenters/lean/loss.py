"""What the lean network is trained to lower."""

import torch
from torch import Tensor
from torch.nn import functional

from flawline.contract import CELL_PX
from flawline_training.segmenters.lean.graph import NEARBY_CELLS, OUTLINE_PX
from flawline_training.segmenters.lean.network import Lean
from flawline_training.segmenters.lean.windows import Batch

_DEFECTIVE_PX = 6
"""A cell with fewer defective pixels only grazes a defect."""
_WORST_CELLS = 3
_OUTLINED_SQUARES = 64
"""For each window, on average."""
_EDGE_ODDS = 8
_MARGIN = 3.0
"""The logit asked of a defect at full contrast, so that strong defects score above faint ones."""
_BEST = 1.5
"""A missed defect weighs this much more than a false alarm."""


def lean_loss(network: Lean, batch: Batch, device: torch.device) -> Tensor:
    pixels, labels = (torch.from_numpy(array).to(device)[:, None] for array in (batch.pixels, batch.labels))
    judged = torch.from_numpy(batch.judged[:, ::CELL_PX, ::CELL_PX]).to(device)
    contrasts = torch.from_numpy(batch.contrasts).to(device)
    image = Lean.normalise(pixels)
    features = network.features(image)
    counts = functional.avg_pool2d(labels.float(), CELL_PX, divisor_override=1)
    near = functional.max_pool2d(counts, 3, stride=1, padding=1)[:, 0] > 0
    defective = counts[:, 0] >= _DEFECTIVE_PX
    finding = _finding_loss(network.find(features), defective & judged, ~near & judged, contrasts)
    return finding + 2 * _outline_loss(network, image, features, labels, judged)


def _finding_loss(logits: Tensor, defective: Tensor, clean: Tensor, contrasts: Tensor) -> Tensor:
    """One cell decides a verdict, so a window's worst clean and best defective cells get terms of their own."""
    logits, defective, clean = logits.float().flatten(1), defective.flatten(1), clean.flatten(1)
    alarms = functional.softplus(logits) * clean
    misses = functional.softplus(_MARGIN * contrasts[:, None] - logits)
    cells = defective.sum(dim=1)
    missed = (misses * defective).sum(dim=1) / cells.clamp(min=1)
    best = misses.masked_fill(~defective, 1e4).amin(dim=1) * (cells > 0)
    return missed.mean() + _BEST * best.mean() + alarms.mean() + alarms.topk(_WORST_CELLS).values.mean()


def _outline_loss(network: Lean, image: Tensor, features: Tensor, labels: Tensor, judged: Tensor) -> Tensor:
    """Outlines are only ever read near a finding, so they are learnt from a sample of the squares there."""
    cover = functional.avg_pool2d(labels.float(), OUTLINE_PX)
    reach = (NEARBY_CELLS + 1) * CELL_PX // OUTLINE_PX
    near = (
        functional.max_pool2d(
            functional.max_pool2d(cover, (2 * reach + 1, 1), 1, (reach, 0)), (1, 2 * reach + 1), 1, (0, reach)
        )[:, 0]
        > 0
    )
    edge = ((cover > 0) & (cover < 1))[:, 0]
    # A hairline is sampled more densely than a blot, and a border most densely of all.
    odds = (near + _EDGE_ODDS * edge) * near.sum(dim=(1, 2), keepdim=True).clamp(min=1) ** -0.5
    odds *= judged.repeat_interleave(2, dim=1).repeat_interleave(2, dim=2)
    # Always as many squares, because each new size costs the CPU's matrix library a compilation.
    ladder = (odds.flatten() + 1e-9).cumsum(dim=0)
    picks = torch.searchsorted(ladder, ladder[-1] * torch.rand(_OUTLINED_SQUARES * len(near), device=near.device))
    window, row, column = torch.unravel_index(picks, near.shape)
    side = near.shape[1]
    truth = labels.reshape(-1, side, OUTLINE_PX, side, OUTLINE_PX)[window, row, :, column].flatten(1)
    logits = network.outline_at(image, features, window, row, column)
    return functional.binary_cross_entropy_with_logits(logits.float(), truth.float())
