"""The paper's three classifiers. docs/classifiers.md says what was chosen where the paper is silent."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from flawline_training.classifiers.graph import VARIANCE_FLOOR
from flawline_training.classifiers.options import Architecture


class _Prelu(nn.PReLU):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        # The same function. On a CPU, PReLU's own gradient takes as long as all the convolutions do.
        positive = input.relu()
        return torch.addcmul(positive, input - positive, self.weight.to(input.dtype).view(-1, 1, 1))


class _Block(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), _Prelu(outputs))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.block = _Block(width, width, 1)

    def forward(self, maps: Tensor) -> Tensor:
        return maps.add(self.block(maps))


class _ThreeScales(nn.Module):
    """The patch at full, half and quarter size. Each lane ends on the same grid of 8 × 8."""

    def __init__(self, widths: tuple[int, int, int]) -> None:
        super().__init__()
        full, half, quarter = (_Block(1, width, 8, 4) for width in widths)
        self.lanes = nn.ModuleList(
            [
                nn.Sequential(full, nn.AvgPool2d(4)),
                nn.Sequential(nn.AvgPool2d(2), half, nn.AvgPool2d(2)),
                nn.Sequential(nn.AvgPool2d(4), quarter),
            ]
        )

    def forward(self, image: Tensor) -> Tensor:
        return torch.cat([lane(image) for lane in self.lanes], dim=1)


def convolutions(architecture: Architecture) -> tuple[nn.Module, int]:
    """A network's body, and how many maps it ends in."""
    match architecture:
        case Architecture.SURFNET:
            layers: list[nn.Module] = [_Block(1, 16, 5, 2)]
            for inputs, outputs in ((16, 32), (32, 48), (48, 64), (64, 96)):
                layers += [_Block(inputs, outputs, 5, 2), _Residual(outputs)]
            return nn.Sequential(*layers), 96
        case Architecture.FASTINF:
            return nn.Sequential(_Block(1, 1024, 16, 16)), 1024
        case Architecture.MULTIVIS:
            return nn.Sequential(_ThreeScales((32, 64, 64)), _Block(160, 256, 1)), 256


class Network(nn.Module):
    """From (batch, side, side) grey levels to logits."""

    def __init__(self, body: nn.Module, width: int, labels: int) -> None:
        super().__init__()
        self.body = body
        self.head = nn.Linear(2 * width, labels)

    def forward(self, patches: Tensor) -> Tensor:
        image = patches[:, None].float()
        variance, mean = torch.var_mean(image, dim=(2, 3), keepdim=True, correction=0)
        maps = self.body((image - mean) / (variance + VARIANCE_FLOOR).sqrt())
        # The mean tells a texture, and the maximum a small mark, wherever it is.
        logits: Tensor = self.head(torch.cat([maps.mean(dim=(2, 3)), maps.amax(dim=(2, 3))], dim=1))
        return logits

    def folded_body(self) -> nn.Module:
        """With each batch norm inside its convolution, as a model file holds it."""
        body = copy.deepcopy(self.body).eval()
        for block in list(body.modules()):
            if isinstance(block, _Block):
                assert isinstance(block[0], nn.Conv2d)
                assert isinstance(block[1], nn.BatchNorm2d)
                block[0], block[1] = fuse_conv_bn_eval(block[0], block[1]), nn.Identity()
        return body
