"""CycleGAN, between the looks of two surfaces of which there are no pairs."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional

from flawline.scan import Floats, Pixels
from flawline_training.augmentation.adversarial import CriticInput, as_batch, from_logs, to_logs, train_adversarially
from flawline_training.augmentation.networks import Critic, Translator
from flawline_training.augmentation.options import GeneratorOptions, GeneratorSize
from flawline_training.schedule import Progress

_STEPS, _BATCH, _CROP_PX = 2000, 4, 48
_RIM_PX = 32
"""The generator's own zero padding would leave a frame."""
_PAPER_IDENTITY_WEIGHT = 5
_CYCLE_WEIGHT = 10
_QUADRATIC_BELOW = 0.3
"""Under this error the loss is quadratic. With L1's kink, a generator that starts as the identity stays there."""


class CycleGan:
    def __init__(
        self,
        surfaces: tuple[Sequence[Pixels], Sequence[Pixels]],
        options: GeneratorOptions,
        rng: np.random.Generator,
        progress: Progress,
    ) -> None:
        """The small one learns from crops, since a surface's look is in its fine texture."""
        paper = options.size is GeneratorSize.PAPER
        if paper:
            self._into = [Translator(filters=64, blocks=9, norm=True) for _ in surfaces]
            critics = [Critic(inputs=1, filters=64, layers=4, norm=True) for _ in surfaces]
        else:
            self._into = [Translator(filters=8, blocks=3, norm=False) for _ in surfaces]
            critics = [Critic(inputs=1, filters=16, layers=3, norm=False) for _ in surfaces]

        def crop(patches: Sequence[Pixels]) -> Floats:
            patch = patches[int(rng.integers(len(patches)))]
            if rng.random() < 0.5:
                patch = patch[:, ::-1]
            side = len(patch) if paper else _CROP_PX
            y, x = rng.integers(len(patch) - side + 1, size=2)
            return to_logs(patch[None, y : y + side, x : x + side])

        def draw_batch() -> tuple[Tensor, list[CriticInput]]:
            real = [as_batch([crop(patches) for _ in range(1 if paper else _BATCH)]) for patches in surfaces]
            loss, for_critics = real[0].new_zeros(()), []
            for here, there in ((0, 1), (1, 0)):
                fake = self._into[there](real[here])
                restored = self._into[here](fake)
                error = functional.smooth_l1_loss(restored, real[here], beta=0 if paper else _QUADRATIC_BELOW)
                loss = loss + _CYCLE_WEIGHT * error
                if paper:
                    loss = loss + _PAPER_IDENTITY_WEIGHT * (self._into[here](real[here]) - real[here]).abs().mean()
                for_critics.append(CriticInput(critics[there], real[there], fake))
            return loss, for_critics

        train_adversarially(self._into, critics, draw_batch, options, _STEPS, max(map(len, surfaces)), progress)

    def translate(self, patch: Pixels, into: int) -> Pixels:
        """`into` is the place of a surface in `surfaces`."""
        padded = to_logs(np.pad(patch, _RIM_PX, "reflect")[None])
        return from_logs(self._into[into](as_batch([padded]))[0, 0, _RIM_PX:-_RIM_PX, _RIM_PX:-_RIM_PX])
