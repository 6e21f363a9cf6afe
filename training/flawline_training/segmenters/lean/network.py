"""The lean network. It takes (batch, 1, rows, width), and returns logits."""

import copy

from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval, parametrize

from flawline_training.segmenters.lean.graph import (
    BORDER_PX,
    OUTLINE_PX,
    ROOT_CENTRE,
    ROOT_GAIN,
    ROOT_OFFSET,
    STRIDE_PX,
)

_OUTLINE_WIDTH = 64
_DETAIL_GAIN = 10
"""Stands in for the batch norm that the outline head lacks: contrasts are about a tenth of the hints."""


class _MostlyContrast(nn.Module):
    """Brightness varies so much more than contrast that a free kernel learns faint marks very slowly."""

    def __init__(self, gain: float) -> None:
        super().__init__()
        self._gain = gain

    def forward(self, kernel: Tensor) -> Tensor:
        return self._gain * (kernel - (1 - 0.1 / self._gain) * kernel.mean(dim=(2, 3), keepdim=True))


def _stem(outputs: int, gain: float = 1) -> nn.Conv2d:
    """8 × 8 px round each square of 4 px."""
    stem = nn.Conv2d(1, outputs, OUTLINE_PX + 2 * BORDER_PX, OUTLINE_PX)
    parametrize.register_parametrization(stem, "weight", _MostlyContrast(gain))
    return stem


class _Layer(nn.Sequential):
    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__(convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True))


def _layer(inputs: int, outputs: int, stride: int = 1) -> _Layer:
    return _Layer(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False))


class Lean(nn.Module):
    """A small U-Net that finds defects in cells of 8 px, and a head that outlines them pixel by pixel.

    Where a hairline runs is less sure than that it is there, so a pixel's probability would understate it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.down4 = _Layer(_stem(32))
        self.down8 = nn.Sequential(_layer(32, 32, stride=2), _layer(32, 32))
        self.down16 = nn.Sequential(_layer(32, 64, stride=2), _layer(64, 64), _layer(64, 32))
        self.up8 = _layer(32, 32)
        self.find = nn.Conv2d(32, 1, 1)
        self.detail = _stem(_OUTLINE_WIDTH, _DETAIL_GAIN)
        self.hint = nn.Conv2d(32, _OUTLINE_WIDTH, 1, bias=False)
        hidden, logits = (nn.Conv2d(_OUTLINE_WIDTH, outputs, 1) for outputs in (_OUTLINE_WIDTH, OUTLINE_PX**2))
        self.outline = nn.Sequential(nn.ReLU(), hidden, nn.ReLU(), logits)

    @staticmethod
    def normalise(grey: Tensor) -> Tensor:
        return (grey * ROOT_GAIN).add_(ROOT_OFFSET).sqrt_().sqrt_().sub_(ROOT_CENTRE)

    @staticmethod
    def pad(image: Tensor) -> Tensor:
        below, right = (BORDER_PX + -side % STRIDE_PX for side in image.shape[2:])
        return functional.pad(image, (BORDER_PX, right, BORDER_PX, below), mode="replicate")

    def features(self, image: Tensor) -> Tensor:
        """(batch, channels, rows / 8, width / 8)"""
        middle = self.down8(self.down4(image))
        features: Tensor = self.up8(middle + functional.interpolate(self.down16(middle), scale_factor=2))
        return features

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of shape (batch, 1, rows / 8, width / 8) and (batch, 16, rows / 4, width / 4)."""
        features = self.features(image)
        hints = functional.interpolate(self.hint(features), scale_factor=2)
        return self.find(features), self.outline(self.detail(image) + hints)

    def outline_at(self, image: Tensor, features: Tensor, window: Tensor, row: Tensor, column: Tensor) -> Tensor:
        """(squares, 16): the second output of `forward` at a few squares, for a fraction of its cost."""
        side = self.detail.kernel_size[0]
        patches = image[:, 0].unfold(1, side, OUTLINE_PX).unfold(2, side, OUTLINE_PX)[window, row, column]
        rows, columns = features.shape[2:]
        cells = (window * rows + row // 2) * columns + column // 2
        around = features.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, cells)
        logits = _as_linear(self.detail, patches.flatten(1)) + _as_linear(self.hint, around)
        for layer in self.outline:
            logits = _as_linear(layer, logits) if isinstance(layer, nn.Conv2d) else layer(logits)
        return logits

    def folded(self) -> Lean:
        """The same function from plain convolutions, as a model file holds it."""
        folded = copy.deepcopy(self).eval()
        for layer in list(folded.modules()):
            if not isinstance(layer, _Layer):
                continue
            if isinstance(layer[1], nn.BatchNorm2d):
                layer[0], layer[1] = fuse_conv_bn_eval(_plain(layer[0]), layer[1]), nn.Identity()
        folded.detail = _plain(folded.detail)
        return folded


def _as_linear(convolution: nn.Conv2d, rows: Tensor) -> Tensor:
    return functional.linear(rows, convolution.weight.flatten(1), convolution.bias)


def _plain(module: nn.Module) -> nn.Conv2d:
    """Removing a parametrisation in place would also break every copy of the module."""
    assert isinstance(module, nn.Conv2d)
    shape = (
        module.in_channels,
        module.out_channels,
        module.kernel_size[0],
        module.stride[0],
        int(module.padding[0]),
    )
    plain = nn.Conv2d(*shape).eval()
    plain.weight, plain.bias = nn.Parameter(module.weight.detach().clone()), module.bias
    return plain
