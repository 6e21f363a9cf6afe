"""CycleGAN, between the looks of two surfaces of which there are no pairs."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional

from flawline.scan import Floats, Pixels
from flawline_training.augmentation.adversarial import Match, as_batch, from_logs, run_contest, to_logs
from flawline_training.augmentation.networks import Critic, Translator
from flawline_training.augmentation.options import GeneratorOptions, Size
from flawline_training.schedule import Progress

_STEPS, _BATCH, _CROP_PX = 2000, 4, 48
_RIM_PX = 32
"""The generator's own zero padding would leave a frame."""
_PAPER_IDENTITY = 5
_CYCLE, _SOFT = 10, 0.3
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
        paper = options.size is Size.PAPER
        self._into = [Translator(*((64, 9) if paper else (8, 3)), norm=paper) for _ in surfaces]
        critics = [Critic(1, *((64, 4) if paper else (16, 3)), norm=paper) for _ in surfaces]

        def crop(patches: Sequence[Pixels]) -> Floats:
            patch = patches[int(rng.integers(len(patches)))][:, :: -1 if rng.random() < 0.5 else 1]
            side = len(patch) if paper else _CROP_PX
            y, x = rng.integers(len(patch) - side + 1, size=2)
            return to_logs(patch[None, y : y + side, x : x + side])

        def play() -> tuple[Tensor, list[Match]]:
            real = [as_batch([crop(patches) for _ in range(1 if paper else _BATCH)]) for patches in surfaces]
            loss, matches = real[0].new_zeros(()), []
            for here, there in ((0, 1), (1, 0)):
                fake = self._into[there](real[here])
                error = functional.smooth_l1_loss(self._into[here](fake), real[here], beta=0 if paper else _SOFT)
                loss = loss + _CYCLE * error
                if paper:
                    loss = loss + _PAPER_IDENTITY * (self._into[here](real[here]) - real[here]).abs().mean()
                matches.append(Match(critics[there], real[there], fake))
            return loss, matches

        run_contest(self._into, critics, play, options, _STEPS, max(map(len, surfaces)), progress)

    def translate(self, patch: Pixels, into: int) -> Pixels:
        """`into` is the place of a surface in `surfaces`."""
        padded = to_logs(np.pad(patch, _RIM_PX, "reflect")[None])
        return from_logs(self._into[into](as_batch([padded]))[0, 0, _RIM_PX:-_RIM_PX, _RIM_PX:-_RIM_PX])
