"""Training the paper's network as Prappacher et al. (2020) describe it, in their sections 4 and 5.2."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flawline.mask import Bools
from flawline.scan import Floats, Pixels
from flawline_training.schedule import Schedule, fast_precision, training_device
from flawline_training.segmenters.material import Material
from flawline_training.segmenters.paper.network import Paper

WINDOW_PX = 128
BATCH = 128
STEPS_AN_EPOCH = 200
"""4,000 windows, each also with an ellipse, each in four orientations, less a fifth for validation."""
STEPS = 9 * STEPS_AN_EPOCH
"""The paper's best epoch, which it advises for when there are no real defects to validate on."""
_TRAINING_WINDOWS, _VALIDATION_WINDOWS = 3200, 800
_PATIENCE_EPOCHS = 3
_CHUNK = 16
"""A batch goes through the network in pieces that fit the processor's cache. The gradient is the same."""


@dataclass(frozen=True)
class Sample:
    """A window in grey levels, and the statistics of the scan that it came from."""

    pixels: Pixels
    label: Bools
    mean: float
    deviation: float


def train_paper(material: Material, schedule: Schedule, rng: np.random.Generator, start: Paper | None = None) -> Paper:
    """Returns the weights of the epoch that validated best: on real defects if any are given."""
    device = training_device()
    network = start or Paper()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.Adam(network.parameters(), lr=1e-3)
    batches = _batches(rng, simulated_samples(rng, material, _TRAINING_WINDOWS))
    validation = _real_samples(rng, material) or simulated_samples(rng, material, _VALIDATION_WINDOWS)
    stopping = _EarlyStopping(network, validation, device)
    steps = 0
    for steps, _ in enumerate(schedule.shares(), 1):
        network.train()
        optimiser.zero_grad()
        for images, labels in _chunks(next(batches), device):
            (_loss(network, images, labels) * len(images) / BATCH).backward()
        optimiser.step()
        if steps % STEPS_AN_EPOCH == 0 and stopping.epochs_since_best() >= _PATIENCE_EPOCHS:
            break
    if steps > STEPS_AN_EPOCH and steps % STEPS_AN_EPOCH:
        stopping.epochs_since_best()
    network.load_state_dict(stopping.best or network.state_dict())
    return network.cpu().eval()


class _EarlyStopping:
    def __init__(self, network: Paper, samples: Sequence[Sample], device: torch.device) -> None:
        self._network, self._device = network, device
        self._windows = [((s.pixels.astype(np.float32) - s.mean) / s.deviation, s.label) for s in samples]
        self._losses: list[float] = []
        self.best: dict[str, Tensor] = {}

    @torch.no_grad()
    def epochs_since_best(self) -> int:
        """Validate the network as it now is."""
        self._network.eval()
        chunks = _chunks(self._windows, self._device)
        self._losses.append(sum(float(_loss(self._network, *chunk)) * len(chunk[0]) for chunk in chunks))
        since = len(self._losses) - 1 - int(np.argmin(self._losses))
        if not since:
            self.best = copy.deepcopy(self._network.state_dict())
        return since


def _loss(network: Paper, images: Tensor, labels: Tensor) -> Tensor:
    with fast_precision(images.device):
        logits = network(images)
    return functional.binary_cross_entropy_with_logits(logits.float(), labels)


def _chunks(windows: Sequence[tuple[Floats, Bools]], device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    images, labels = (
        torch.from_numpy(np.stack(part)).to(device)[:, None].float() for part in zip(*windows, strict=True)
    )
    size = BATCH if device.type == "cuda" else _CHUNK
    return zip(images.split(size), labels.split(size), strict=True)


def simulated_samples(rng: np.random.Generator, material: Material, windows: int) -> list[Sample]:
    """Each clean window is followed by its copy with one ellipse."""
    statistics = [_statistics(scan) for scan in material.good]
    samples = []
    for index in rng.integers(len(material.good), size=windows):
        scan = material.good[index]
        clean = _cut(scan, rng.integers(scan.shape))
        samples.append(Sample(clean, np.zeros(clean.shape, bool), *statistics[index]))
        samples.append(Sample(*_with_ellipse(rng, clean, material.min_defect_px), *statistics[index]))
    return samples


def _real_samples(rng: np.random.Generator, material: Material) -> list[Sample]:
    samples = []
    for labelled in material.defective:
        places, statistics = np.argwhere(labelled.mask), _statistics(labelled.pixels)
        for centre in rng.choice(places, math.ceil(_VALIDATION_WINDOWS / len(material.defective) / 4)):
            centre = centre + rng.integers(-32, 33, 2)
            label = _cut(labelled.mask.view(np.uint8), centre).view(bool)
            samples.append(Sample(_cut(labelled.pixels, centre), label, *statistics))
    return samples


def _statistics(scan: Pixels) -> tuple[float, float]:
    mean, deviation = cv2.meanStdDev(scan)
    return float(mean.item()), max(float(deviation.item()), 1.0)


def _cut(scan: Pixels, centre: Sequence[int]) -> Pixels:
    y, x = np.clip(np.subtract(centre, WINDOW_PX // 2), 0, np.maximum(np.subtract(scan.shape, WINDOW_PX), 0))
    window = scan[y : y + WINDOW_PX, x : x + WINDOW_PX]
    return np.pad(window, [(0, WINDOW_PX - side) for side in window.shape], mode="reflect")


def _with_ellipse(rng: np.random.Generator, clean: Pixels, min_defect_px: float) -> tuple[Pixels, Bools]:
    """Position, orientation and brightness are random, and weak noise gives it texture.

    The paper gives no sizes. Here the long axis is 1 to 6 tolerances, and the short one at least a quarter of it.
    """
    length = min_defect_px * rng.uniform(1, 6)
    box = rng.uniform(0, WINDOW_PX, 2).tolist(), (length, length * rng.uniform(0.25, 1)), rng.uniform(0, 180)
    label = cv2.ellipse(np.zeros_like(clean), box, (1,), cv2.FILLED) > 0
    shade = clean[label].mean() * rng.uniform(0, 0.85) + rng.normal(0, 4, np.count_nonzero(label))
    painted = clean.copy()
    painted[label] = shade.clip(0, 255)
    return painted, label


def _batches(rng: np.random.Generator, samples: Sequence[Sample]) -> Iterator[list[tuple[Floats, Bools]]]:
    while True:
        for picks in rng.permutation(4 * len(samples)).reshape(-1, BATCH):
            yield [_augment(rng, samples[pick // 4], pick % 4) for pick in picks]


def _augment(rng: np.random.Generator, sample: Sample, orientation: int) -> tuple[Floats, Bools]:
    """One of the four fixed orientations, then a slight crop, rotation and change of brightness."""
    centre, size = (WINDOW_PX / 2 - 0.5,) * 2, (WINDOW_PX, WINDOW_PX)
    turn = cv2.getRotationMatrix2D(centre, 180 * (orientation // 2) + rng.uniform(-3, 3), rng.uniform(1, 1.1))
    mirror = np.s_[:, :: -1 if orientation % 2 else 1]
    pixels, label = (
        cv2.warpAffine(image[mirror].astype(np.float32), turn, size, borderMode=cv2.BORDER_REFLECT)
        for image in (sample.pixels, sample.label)
    )
    return np.asarray((pixels * rng.uniform(0.9, 1.1) - sample.mean) / sample.deviation, np.float32), label > 0.5
