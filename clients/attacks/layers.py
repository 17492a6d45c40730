"""Finds a model's layers from the shapes of its arrays, which is all that an attacker is told."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from clients.attacks.base import Vector
from clients.errors import DataError

Shapes = Sequence[tuple[int, ...]]


def output_position(shapes: Shapes, needed_by: str) -> int:
    """Return the position of the output weights: the last matrix, with only biases after it."""
    matrices = [position for position, shape in enumerate(shapes) if len(shape) == 2]
    if matrices:
        weight, *biases = shapes[matrices[-1] :]
        if all(bias == weight[:1] for bias in biases):
            return matrices[-1]
    raise DataError(f"{needed_by} needs a model that ends in a linear layer, and trains it")


def arrays_in(vector: Vector, shapes: Shapes) -> list[Vector]:
    """Return the vector's arrays as views, so that writing to one changes the vector."""
    spans = pairwise(accumulate(map(math.prod, shapes), initial=0))
    return [
        vector[start:end].reshape(shape) for (start, end), shape in zip(spans, shapes, strict=True)
    ]
