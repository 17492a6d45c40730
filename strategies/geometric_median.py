"""The geometric median by smoothed Weiszfeld iterations, after Pillutla, Kakade and Harchaoui."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from strategies.arrays import Vector, Weights, normalised
from strategies.base import Verdict, checked
from strategies.context import StrategyContext
from strategies.vectors import VectorRule, blocks, combined


def median_weights(points: Vector, iterations: int, smoothing: float) -> Vector:
    """Weights whose mean of the rows minimises the sum of distances to them."""
    # Every iterate is a mean of the points, so their inner products give all the distances.
    inner = reduce(np.add, (block @ block.T for block in blocks(points)))
    weights: Vector = np.zeros(len(points))
    squares = inner.diagonal()
    for _ in range(iterations):
        distances = np.sqrt(
            np.maximum(squares - 2 * inner @ weights + weights @ inner @ weights, 0)
        )
        weights = normalised(1 / np.maximum(distances, smoothing))
    return weights


class GeometricMedian(VectorRule):
    """The point with the least total distance to the updates."""

    blends = True
    needs_each_update = True

    @checked
    def __init__(
        self,
        context: StrategyContext,
        *,
        iterations: PositiveInt = 100,
        smoothing: PositiveFloat = 1e-6,
    ) -> None:
        self.context, self.iterations, self.smoothing = context, iterations, smoothing

    def step(self, model: Weights, changes: Vector) -> tuple[Vector, Sequence[Verdict]]:
        weights = median_weights(changes, self.iterations, self.smoothing)
        return combined(weights, changes), [Verdict(weight=weight) for weight in weights.tolist()]
