"""The paper's network. It takes (batch, 1, rows, width), and returns a logit for each pixel."""

import torch
from torch import Tensor, nn

from flawline_training.segmenters.paper.graph import MIN_VARIANCE


class Paper(nn.Sequential):
    """Table 1 of Prappacher et al. (2020). Its closing sigmoid is part of the post-processing."""

    # The paper gives no slope. This is Keras's default.
    SLOPE = 0.3

    def __init__(self) -> None:
        layers: list[nn.Module] = []
        for inputs, outputs in ((1, 16), (16, 32), (32, 64)):
            layers += [*self._convolve(inputs, outputs, stride=2), nn.Dropout2d(0.3)]
        for inputs, outputs in ((64, 32), (32, 16), (16, 8)):
            layers += [
                nn.Upsample(scale_factor=2, mode="bilinear"),
                *self._convolve(inputs, outputs, stride=1),
            ]
        super().__init__(*layers, nn.Conv2d(8, 1, 1))

    @staticmethod
    def normalise(grey: Tensor) -> Tensor:
        """`grey` is one whole scan."""
        variance, mean = torch.var_mean(grey, correction=0)
        return (grey - mean) / variance.clamp(min=MIN_VARIANCE).sqrt()

    def _convolve(self, inputs: int, outputs: int, stride: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 7, stride, 3, padding_mode="reflect"), nn.LeakyReLU(self.SLOPE)]
