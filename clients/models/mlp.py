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
    hashed_inputs: int = 0,
) -> "nn.Module":
    """Dense layers with ReLU. With no `hidden` layer it is a logistic regression."""
    from torch import nn

    if isinstance(hidden, int):
        hidden = [hidden]
    widths = [math.prod(shape), *hidden]
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise(widths):
        dense = nn.Linear(inputs, outputs, bias=not batch_norm)
        nn.init.kaiming_normal_(dense.weight, nonlinearity="relu")
        layers.append(dense)
        if batch_norm:
            layers.append(nn.BatchNorm1d(outputs))
        layers.append(nn.ReLU())
    model = nn.Sequential(*layers, nn.Linear(widths[-1], classes))
    if 0 < hashed_inputs < widths[0]:
        # A table's hashed inputs are nearly all zero. They start with no effect, so that they add
        # no noise, and the other weights start as large as they would without them.
        first = model.get_parameter("1.weight").data
        first[:, -hashed_inputs:] = 0
        first *= math.sqrt(widths[0] / (widths[0] - hashed_inputs))
    return model
