"""The two segmentation networks. Both take (batch, 1, lines, width) and return logits."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from flawline_engine.graph import OUTLINE_PX, ROOT_CENTRE, ROOT_GAIN, ROOT_OFFSET


class Paper(nn.Sequential):
    """Table 1 of Prappacher et al. (2020). Its closing sigmoid is part of the post-processing."""

    MULTIPLE_PX = 8
    # The paper gives no slope. This is Keras's default.
    SLOPE = 0.3

    def __init__(self) -> None:
        layers: list[nn.Module] = []
        for inputs, outputs in ((1, 16), (16, 32), (32, 64)):
            layers += [*self._convolve(inputs, outputs, stride=2), nn.Dropout2d(0.3)]
        for inputs, outputs in ((64, 32), (32, 16), (16, 8)):
            layers += [nn.Upsample(scale_factor=2, mode="bilinear"), *self._convolve(inputs, outputs, stride=1)]
        super().__init__(*layers, nn.Conv2d(8, 1, 1))

    def _convolve(self, inputs: int, outputs: int, stride: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 7, stride, 3, padding_mode="reflect"), nn.LeakyReLU(self.SLOPE)]


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    padding = (kernel - stride + 1) // 2
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Stem(nn.Conv2d):
    """8 × 8 px round each cell of 4 px. It responds to contrast, and only faintly to brightness.

    Left alone, brightness varies so much more than contrast that faint marks are learnt very slowly.
    """

    def __init__(self, outputs: int) -> None:
        super().__init__(1, outputs, OUTLINE_PX + 2 * Lean.BORDER_PX, OUTLINE_PX)

    def kernel(self) -> Tensor:
        return self.weight - 0.9 * self.weight.mean(dim=(2, 3), keepdim=True)

    def forward(self, image: Tensor) -> Tensor:
        return functional.conv2d(image, self.kernel(), self.bias, self.stride)


class Lean(nn.Module):
    """A small U-Net that finds defects in cells of 8 px, and a head that outlines them pixel by pixel.

    Where a hairline runs is less sure than that it is there, so a pixel's probability would understate it.
    """

    MULTIPLE_PX = 16
    BORDER_PX = 2
    CONTEXT_PX = 96
    C = 32, 32, 64, 1

    def __init__(self) -> None:
        super().__init__()
        a, b, c, n = self.C
        self.down4 = nn.Sequential(_Stem(a), nn.BatchNorm2d(a), nn.ReLU(inplace=True))
        self.down8 = nn.Sequential(_layer(a, b, stride=2), _layer(b, b))
        self.down16 = nn.Sequential(_layer(b, c, stride=2), *(_layer(c, c) for _ in range(n)), _layer(c, b))
        self.up8 = _layer(b, b)
        self.find = nn.Conv2d(b, 1, 1)
        self.detail = _Stem(32)
        self.hint = nn.Conv2d(b, 32, 1, bias=False)
        self.outline = nn.Sequential(nn.ReLU(), nn.Conv2d(32, 32, 1), nn.ReLU(), nn.Conv2d(32, OUTLINE_PX**2, 1))

    @staticmethod
    def normalise(grey: Tensor) -> Tensor:
        return (grey * ROOT_GAIN).add_(ROOT_OFFSET).sqrt_().sqrt_().sub_(ROOT_CENTRE)

    @classmethod
    def pad(cls, image: Tensor) -> Tensor:
        below, right = (cls.BORDER_PX + -side % cls.MULTIPLE_PX for side in image.shape[2:])
        return functional.pad(image, (cls.BORDER_PX, right, cls.BORDER_PX, below), mode="replicate")

    def features(self, image: Tensor) -> Tensor:
        """(batch, channels, lines / 8, width / 8)"""
        middle = self.down8(self.down4(image))
        features: Tensor = self.up8(middle + functional.interpolate(self.down16(middle), scale_factor=2))
        return features

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of shape (batch, 1, lines / 8, width / 8) and (batch, 16, lines / 4, width / 4)."""
        features = self.features(image)
        hints = functional.interpolate(self.hint(features), scale_factor=2)
        return self.find(features), self.outline(self.detail(image) + hints)
