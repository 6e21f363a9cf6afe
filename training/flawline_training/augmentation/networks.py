"""The generators and the critic of pix2pix (Isola et al., 2017) and CycleGAN (Zhu et al., 2017), at any width."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional


def _widths(filters: int, count: int) -> list[int]:
    return [filters * min(2**level, 8) for level in range(count)]


class _Doubling(nn.ConvTranspose2d):
    """Its kernel is a 3 × 3 one on doubled pixels. A free 4 × 4 draws a chequerboard that minutes do not unlearn."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        kernel = 2 * functional.avg_pool2d(self.weight, 2, stride=1, padding=1)
        return functional.conv_transpose2d(input, kernel, self.bias, stride=2, padding=1)


class UNet(nn.Module):
    """With 64 filters and 8 levels, it is pix2pix's "UNet 256" with batch norm."""

    def __init__(self, inputs: int, outputs: int, filters: int, levels: int) -> None:
        super().__init__()
        widths = _widths(filters, levels)
        self.downs, self.ups = nn.ModuleList(), nn.ModuleList()
        for level, (outer, inner) in enumerate(itertools.pairwise([inputs, *widths])):
            innermost = level == levels - 1
            # The innermost map may be one pixel, which a batch of one cannot normalise.
            norm = [nn.BatchNorm2d(inner)] if level and not innermost else []
            self.downs.append(nn.Sequential(nn.Conv2d(outer, inner, 4, 2, 1), *norm, nn.LeakyReLU(0.2)))
            up = _Doubling(inner if innermost else 2 * inner, outer if level else outputs)
            self.ups.insert(0, nn.Sequential(up, nn.BatchNorm2d(outer), nn.ReLU()) if level else up)

    def forward(self, maps: Tensor) -> Tensor:
        skips = []
        for down in self.downs:
            skips.append(maps := down(maps))
        skips.pop()
        for up in self.ups:
            maps = torch.cat([up(maps), skips.pop()], dim=1) if skips else up(maps)
        return maps


def _normed(convolution: nn.Conv2d | nn.ConvTranspose2d, norm: bool) -> list[nn.Module]:
    """Shallow networks do without instance norm, which on a CPU takes thrice as long as their convolutions."""
    return [convolution, nn.InstanceNorm2d(convolution.out_channels)] if norm else [convolution]


class Translator(nn.Module):
    """CycleGAN's residual generator. It gives a change to its input, so that it starts out harmless."""

    def __init__(self, filters: int, blocks: int, norm: bool) -> None:
        super().__init__()
        one, two, four = _widths(filters, 3)
        downs = nn.Conv2d(1, one, 7, 1, 3), nn.Conv2d(one, two, 3, 2, 1), nn.Conv2d(two, four, 3, 2, 1)
        ups = _Doubling(four, two), _Doubling(two, one)
        self.first, self.down, self.up = (
            nn.Sequential(*(layer for convolution in stage for layer in (*_normed(convolution, norm), nn.ReLU())))
            for stage in (downs[:1], downs[1:], ups)
        )
        self.blocks = nn.ModuleList()
        for _ in range(blocks):
            first, second = (_normed(nn.Conv2d(four, four, 3, 1, 1), norm) for _ in range(2))
            self.blocks.append(nn.Sequential(*first, nn.ReLU(), *second))
        self.change = nn.Conv2d(one, 1, 3, 1, 1)
        for parameter in self.change.parameters():
            nn.init.zeros_(parameter)

    def forward(self, image: Tensor) -> Tensor:
        fine = self.first(image)
        maps = self.down(fine)
        for block in self.blocks:
            maps = maps + block(maps)
        return image.add(self.change(self.up(maps) + fine))


class Critic(nn.Sequential):
    """PatchGAN: a judgement of each neighbourhood. With 4 layers, that is the papers' 70 px."""

    def __init__(self, inputs: int, filters: int, layers: int, norm: bool) -> None:
        widths, stack = _widths(filters, layers), list[nn.Module]()
        for level, (outer, inner) in enumerate(itertools.pairwise([inputs, *widths])):
            convolution = nn.Conv2d(outer, inner, 4, 1 if level == 3 else 2, 1)
            stack += [*_normed(convolution, norm and level > 0), nn.LeakyReLU(0.2)]
        super().__init__(*stack, nn.Conv2d(widths[-1], 1, 4, 1, 1))
