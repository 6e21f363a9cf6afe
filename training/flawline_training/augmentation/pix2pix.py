"""pix2pix, from a label to the image of a defect.

At the paper's size it paints a whole image from the label alone. The small one is also given a real surface, blanked
round the label, and paints only there: minutes are enough to learn a defect, but not a surface as well.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from torch import Tensor
from torch.nn import functional

from flawline.mask import Bools
from flawline.scan import Floats, Pixels
from flawline_training.augmentation.adversarial import CriticInput, as_batch, from_logs, to_logs, train_adversarially
from flawline_training.augmentation.classical import Transform
from flawline_training.augmentation.networks import Critic, UNet
from flawline_training.augmentation.options import GeneratorOptions, GeneratorSize
from flawline_training.data.examples import Example, balanced_odds
from flawline_training.schedule import Progress

_STEPS, _BATCH = 2000, 8
_SURFACE, _HOLE, _GRAIN, _LABELS = range(4)
"""The channels of the generator's input. Each kind has a plane of its own, from the last of these."""
_RIM = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (13, 13))
_CONTRAST = 3
"""Lifts a defect's contrast in logarithms to the range in which the networks learn well."""


class Pix2pix:
    def __init__(
        self,
        defects: Sequence[Example],
        surfaces: Sequence[Example],
        options: GeneratorOptions,
        rng: np.random.Generator,
        progress: Progress,
    ) -> None:
        """Learn from `defects`, which all have masks. `surfaces` lend their fine texture, in place of noise."""
        self._rng, self._surfaces, self._paper = rng, surfaces, options.size is GeneratorSize.PAPER
        self._kinds = sorted({example.label for example in defects})
        inputs, odds = _LABELS + len(self._kinds), balanced_odds(defects)
        if self._paper:
            self._network = UNet(inputs, outputs=2, filters=64, levels=8)
            critic = Critic(inputs, filters=64, layers=4, norm=True)
        else:
            self._network = UNet(inputs, outputs=2, filters=16, levels=4)
            critic = Critic(inputs, filters=16, layers=3, norm=False)

        def draw_batch() -> tuple[Tensor, list[CriticInput]]:
            picks = rng.choice(len(defects), 1 if self._paper else _BATCH, p=odds)
            pairs = [self._training_pair(defects[pick]) for pick in picks]
            given = as_batch([channels for channels, _ in pairs])
            real = as_batch([image for _, image in pairs])
            fake = self._generate(given)
            # The grain cannot be foretold, and is left to the critic. Each defect counts the same, whatever its area.
            errors = functional.avg_pool2d(fake - real, 1 if self._paper else 2).abs().mean(dim=(1, 2, 3))
            error = (errors / (given[:, _HOLE].mean(dim=(1, 2)) + 0.02)).mean()
            for_critic = CriticInput(critic, _critic_view(given, real), _critic_view(given, fake))
            return (100 if self._paper else 5) * error, [for_critic]

        train_adversarially([self._network], [critic], draw_batch, options, _STEPS, len(defects), progress)

    def paint(self, kind: str, label: Bools, host: Example) -> Pixels:
        given, _, level = self._inputs(kind, label, host.patch, host if host.mask is None else None)
        return from_logs(self._generate(as_batch([given]))[0, 0] / _CONTRAST + level)

    def _training_pair(self, example: Example) -> tuple[Floats, Floats]:
        picture, label = Transform.mild(self._rng).apply(example.patch, example.mask)
        assert label is not None
        given, image, _ = self._inputs(example.label, label, picture, None)
        return given, image[None]

    def _inputs(self, kind: str, label: Bools, picture: Pixels, grain: Example | None) -> tuple[Floats, Floats, float]:
        """The generator's channels, the picture on their scale, and the level that is their zero."""
        given, logs = np.zeros((_LABELS + len(self._kinds), *label.shape), np.float32), to_logs(picture)
        given[_LABELS + self._kinds.index(kind)] = label
        if self._paper:
            given[_HOLE], given[_GRAIN] = 1, 0.1 * self._rng.standard_normal(label.shape, np.float32)
            return given, _CONTRAST * logs, 0
        given[_GRAIN] = _grain(grain or self._surfaces[int(self._rng.integers(len(self._surfaces)))])
        given[_HOLE] = hole = cv2.blur(cv2.dilate(label.view(np.uint8), _RIM).astype(np.float32), (5, 5))
        kept = 1 - hole + np.float32(1e-6)
        level = float(np.average(logs, weights=kept))
        image = _CONTRAST * (logs - level)
        around = cv2.blur(image * kept, (33, 33)) / (cv2.blur(kept, (33, 33)) + 0.02)
        given[_SURFACE] = image + hole * (around - image)
        return given, image, level

    def _generate(self, given: Tensor) -> Tensor:
        """The surface, and inside the hole a change of shade and some of the borrowed grain."""
        shade, roughness = self._network(given).chunk(2, dim=1)
        surface, hole, grain = (given[:, channel, None] for channel in (_SURFACE, _HOLE, _GRAIN))
        return surface.add(hole * (shade + (1 + roughness) * grain))


def _critic_view(given: Tensor, image: Tensor) -> Tensor:
    """The critic sees the image in the surface's place, and not the grain, which would give a fake away."""
    shown = given.clone()
    shown[:, _GRAIN], shown[:, _SURFACE] = 0, image[:, 0]
    return shown


def _grain(example: Example) -> Floats:
    """Its fine texture, without any defect."""
    logs = _CONTRAST * to_logs(example.patch)
    grain = np.asarray((logs - cv2.blur(logs, (7, 7))).clip(-0.6, 0.6), np.float32)
    return grain if example.mask is None else grain * ~example.mask
