"""A small convolutional network."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from clients.data.examples import Shape

if TYPE_CHECKING:
    from torch import nn


def cnn(
    shape: Shape,
    classes: int,
    *,
    channels: Sequence[PositiveInt] = (16, 32),
    hidden: PositiveInt = 64,
    batch_norm: bool = False,
) -> "nn.Module":
    """3x3 convolutions of stride 2, then one hidden layer, all with ReLU."""
    from torch import nn

    layers, features = convolutions(shape, channels, batch_norm)
    return nn.Sequential(
        *layers, nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, classes)
    )


def convolutions(
    shape: Shape, channels: Sequence[int], batch_norm: bool
) -> tuple[list["nn.Module"], int]:
    """Return convolutional layers that end in a flat vector, and the length of that vector."""
    from torch import nn

    if len(shape) != 3:
        raise ValueError("convolutions need images. For a table, use model: mlp")
    depth, height, width = shape
    layers: list[nn.Module] = []
    for count in channels:
        layers.append(nn.Conv2d(depth, count, 3, stride=2, padding=1, bias=not batch_norm))
        if batch_norm:
            layers.append(nn.BatchNorm2d(count))
        layers.append(nn.ReLU())
        depth, height, width = count, (height + 1) // 2, (width + 1) // 2
    return [*layers, nn.Flatten()], depth * height * width
