"""ResNet-18 (He et al., 2016) and DenseNet-121 (Huang et al., 2017) for one channel, only to be timed."""

import torch
from torch import Tensor, nn

Body = tuple[nn.Module, int]
"""The convolutions, and how many maps they end in."""


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


def _activated(width: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(width), nn.ReLU()]


def _stem() -> list[nn.Module]:
    return [_convolution(1, 64, 7, 2), *_activated(64), nn.MaxPool2d(3, 2, 1)]


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        first, second = _convolution(inputs, outputs, 3, stride), _convolution(outputs, outputs, 3)
        self.path = nn.Sequential(first, *_activated(outputs), second, nn.BatchNorm2d(outputs))
        narrowing = [_convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.shortcut = nn.Sequential(*narrowing)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.relu(self.path(maps) + self.shortcut(maps))


class _Dense(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        narrow, grow = _convolution(inputs, 128, 1), _convolution(128, 32, 3)
        self.path = nn.Sequential(*_activated(inputs), narrow, *_activated(128), grow)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([maps, self.path(maps)], dim=1)


def resnet_18() -> Body:
    layers = _stem()
    for inputs, outputs in ((64, 64), (64, 128), (128, 256), (256, 512)):
        layers += [_Residual(inputs, outputs), _Residual(outputs, outputs)]
    return nn.Sequential(*layers), 512


def densenet_121() -> Body:
    layers, width = _stem(), 64
    for block, depth in enumerate((6, 12, 24, 16)):
        if block:
            layers += [*_activated(width), _convolution(width, width // 2, 1), nn.AvgPool2d(2)]
            width //= 2
        layers += [_Dense(width + 32 * layer) for layer in range(depth)]
        width += 32 * depth
    return nn.Sequential(*layers, *_activated(width)), width
