"""The two segmentation networks. Both take (batch, 1, lines, width) and return logits."""

from torch import Tensor, nn
from torch.nn import functional

from flawline_engine.graph import CELL_PX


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


class Lean(nn.Module):
    """A small U-Net that works on 4 px cells and coarser, and gives each cell 16 logits, one a pixel."""

    MULTIPLE_PX = 16
    CONTEXT_PX = 80

    def __init__(self) -> None:
        super().__init__()
        self.down4 = _layer(1, 32, kernel=8, stride=CELL_PX)
        self.down8 = nn.Sequential(_layer(32, 32, stride=2), _layer(32, 32))
        self.down16 = nn.Sequential(_layer(32, 64, stride=2), _layer(64, 64), _layer(64, 32))
        self.up8 = _layer(32, 32)
        self.up4 = _layer(32, 32, kernel=1)
        self.head = nn.Conv2d(32, CELL_PX**2, 1)
        # Nearly every pixel is clean, so start there.
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias, -4)

    def forward(self, image: Tensor) -> Tensor:
        fine = self.down4(image)
        middle = self.down8(fine)
        middle = self.up8(middle + functional.interpolate(self.down16(middle), scale_factor=2))
        logits: Tensor = self.head(self.up4(fine + functional.interpolate(middle, scale_factor=2)))
        return logits
