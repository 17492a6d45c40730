"""The blocks that residual networks are made of."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    """Two convolutions and a shortcut. A block that adds channels also halves the image's sides.

    Its shortcut then is a 1x1 convolution if `project` is set, and otherwise pads with zeros.
    """

    def __init__(self, inputs: int, outputs: int, project: bool) -> None:
        super().__init__()
        self.added = outputs - inputs
        self.first = _convolution(inputs, outputs, 3, stride=2 if self.added else 1)
        self.second = _convolution(outputs, outputs, 3, stride=1)
        self.projection = _convolution(inputs, outputs, 1, 2) if self.added and project else None

    def forward(self, x: Tensor) -> Tensor:
        residual = self.second(self.first(x).relu_())
        if self.projection is not None:
            x = self.projection(x)
        elif self.added:
            x = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added))
        return (residual + x).relu_()


def residual_network(
    channels: int, classes: int, *, widths: Sequence[int], blocks: int, project: bool
) -> nn.Module:
    outputs = [width for width in widths for _ in range(blocks)]
    inputs = [widths[0], *outputs[:-1]]
    return nn.Sequential(
        _convolution(channels, widths[0], 3, stride=1),
        nn.ReLU(inplace=True),
        *(Block(i, o, project) for i, o in zip(inputs, outputs, strict=True)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], classes),
    )
