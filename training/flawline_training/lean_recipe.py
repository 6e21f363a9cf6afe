"""Training the lean network."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flawline.scan import Pixels
from flawline_engine.graph import CELL_PX
from flawline_training.networks import Lean
from flawline_training.schedule import Schedule, fast_precision, training_device
from flawline_training.windows import Spot, WindowSampler

_BATCH = 32
_LEARNING_RATE = 4e-3
_MINING_ROUNDS = 12
_MINING_PIXELS = 30_000_000
_HARD_SPOTS = 600
_WORST_CELLS = 3
_QUIET = 1
_BEST = 0.5
_OUTLINE = 2
_OUTLINE_CELLS = 1024
_MUON = 0.02


def train_lean(scans: Sequence[Pixels], min_defect_px: float, schedule: Schedule, seed: int) -> Lean:
    rng = np.random.default_rng(seed)
    device = training_device()
    network = Lean().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    kernels = [p for n, p in network.named_parameters() if p.ndim == 4 and n.startswith(("down", "up", "detail")) and _MUON]
    others = [p for p in network.parameters() if all(p is not k for k in kernels)]
    optimisers = [torch.optim.AdamW(others, _LEARNING_RATE, weight_decay=0.02, fused=True)]
    # Muon takes matrices, so it is given each kernel's memory as one.
    flat = [k.detach().permute(0, 2, 3, 1).flatten(1) for k in kernels]
    if _MUON:
        optimisers.append(torch.optim.Muon(flat, _MUON, weight_decay=0.02, momentum=0.9))
    sampler = WindowSampler(rng, scans, min_defect_px)
    mined, hard = 1, dict[int, list[tuple[float, Spot]]]()
    for share in schedule.shares():
        if share * _MINING_ROUNDS > mined + 1:
            mined = int(share * _MINING_ROUNDS)
            hard |= _false_alarms(rng, network, scans, device)
            ranked = sorted((found for spots in hard.values() for found in spots), key=lambda f: -f[0])
            sampler.hard_spots = [spot for _, spot in ranked[:_HARD_SPOTS]]
        rate = min(0.1 + share * 30, 1, (1 - share) / 0.6 + 0.01)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * optimiser.defaults["lr"]
        batch = sampler.batch(_BATCH)
        pixels, labels = (
            torch.from_numpy(array).to(device)[:, None] for array in (batch.pixels, batch.labels)
        )
        with fast_precision(device):
            image = Lean.normalise(pixels)
            coarse = network.features(image)
            counts = functional.avg_pool2d(labels.float(), 8, divisor_override=1)
            loss = _finding_loss(network.find(coarse), counts)
            loss += _OUTLINE * _outline_loss(network, image, coarse, labels, counts)
        network.zero_grad()
        loss.backward()
        for matrix, kernel in zip(flat, kernels):
            matrix.grad = None if kernel.grad is None else kernel.grad.permute(0, 2, 3, 1).flatten(1)
        for optimiser in optimisers:
            optimiser.step()
    trained: Lean = network.cpu().eval()
    return trained


def _finding_loss(logits: Tensor, counts: Tensor) -> Tensor:
    """`counts` holds each cell's defective pixels. Cells that only graze a defect are left alone.

    One false cell rejects a part, so the most suspicious clean cells of each window weigh as much as the rest.
    """
    clean = (functional.max_pool2d(counts, 3, stride=1, padding=1) == 0).flatten(1)
    logits, defective = logits.float().flatten(1), counts.flatten(1) >= 6
    alarms = functional.softplus(logits) * clean
    misses = functional.softplus(-logits)
    cells = defective.sum(dim=1)
    missed = (misses * defective).sum(dim=1) / cells.clamp(min=1)
    best = misses.masked_fill(~defective, 1e4).amin(dim=1) * (cells > 0)
    return missed.mean() + _BEST * best.mean() + _QUIET * alarms.topk(_WORST_CELLS).values.mean() + alarms.mean()


def _outline_loss(network: Lean, image: Tensor, coarse: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """The head sees one cell at a time, so it is run on a sample of the cells near defects only."""
    near = functional.interpolate(functional.max_pool2d(counts, 3, stride=1, padding=1), scale_factor=2)[:, 0] > 0
    # A hairline counts for nearly as much as a blot.
    odds = near * near.sum(dim=(1, 2), keepdim=True).clamp(min=1) ** -0.5
    # Always as many cells, because each new size costs the CPU's matrix library a compilation.
    ladder = (odds.flatten() + 1e-9).cumsum(dim=0)
    picks = torch.searchsorted(ladder, ladder[-1] * torch.rand(_OUTLINE_CELLS, device=near.device))
    window, row, column = torch.unravel_index(picks, near.shape)
    side = near.shape[1]
    patches = image[:, 0].unfold(1, 8, 4).unfold(2, 8, 4)[window, row, column].flatten(1)
    around = coarse.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, (window * (side // 2) + row // 2) * (side // 2) + column // 2)
    both = functional.linear(patches, network.detail.kernel().flatten(1), network.detail.bias) + functional.linear(around, network.hint.weight.flatten(1))
    logits = both
    for layer in network.outline:
        logits = functional.linear(logits, layer.weight.flatten(1), layer.bias) if isinstance(layer, torch.nn.Conv2d) else layer(logits)
    truth = labels.reshape(-1, side, 4, side, 4)[window, row, :, column].flatten(1)
    return functional.binary_cross_entropy_with_logits(logits.float(), truth.float())


@torch.no_grad()
def _false_alarms(
    rng: np.random.Generator, network: Lean, scans: Sequence[Pixels], device: torch.device
) -> dict[int, list[tuple[float, Spot]]]:
    """The highest peaks in a random choice of whole scans, by scan."""
    network.eval()
    found, budget, block = {}, _MINING_PIXELS, 8
    for index in rng.permutation(len(scans)).tolist():
        scan = scans[index]
        with fast_precision(device):
            image = Lean.pad(Lean.normalise(torch.tensor(scan, device=device)[None, None].float()))
            logits = network.find(network.features(image))
        peaks = functional.max_pool2d(logits.amax(dim=1).float(), block, ceil_mode=True)[0]
        values, places = peaks.flatten().topk(math.ceil(peaks.numel() / 10))
        pitch = block * 8
        found[index] = [
            (value, Spot(index, *(cell * pitch + pitch // 2 for cell in divmod(place, peaks.shape[1]))))
            for value, place in zip(values.tolist(), places.tolist(), strict=True)
        ]
        if (budget := budget - scan.size) <= 0:
            break
    network.train()
    return found
