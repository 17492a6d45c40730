"""A multilayer perceptron, the default for tables."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from clients.data.examples import Shape

if TYPE_CHECKING:
    from torch import nn


def mlp(
    shape: Shape,
    classes: int,
    *,
    hidden: Sequence[PositiveInt] | PositiveInt = (128, 64),
    batch_norm: bool = False,
) -> "nn.Module":
    """Dense layers with ReLU. With no `hidden` layer it is a logistic regression."""
    from torch import nn

    widths = [math.prod(shape), *([hidden] if isinstance(hidden, int) else hidden)]
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise(widths):
        layers.append(dense := nn.Linear(inputs, outputs, bias=not batch_norm))
        nn.init.kaiming_normal_(dense.weight, nonlinearity="relu")
        layers += [nn.BatchNorm1d(outputs), nn.ReLU()] if batch_norm else [nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(widths[-1], classes))
