"""The geometric median by smoothed Weiszfeld iterations, after Pillutla, Kakade and Harchaoui."""

from functools import reduce

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from strategies.arrays import Vector, normalised
from strategies.base import Role, checked
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from strategies.pipeline import MeanOfChanges, Pipeline, Stages
from strategies.vectors import blocks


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


class GeometricMedian(Pipeline, MeanOfChanges):
    """The point with the least total distance to the updates."""

    chain_role = Role.COMBINER

    @checked
    def __init__(
        self,
        context: StrategyContext,
        *,
        iterations: PositiveInt = 100,
        smoothing: PositiveFloat = 1e-6,
    ) -> None:
        self.context, self.iterations, self.smoothing = context, iterations, smoothing

    def stages(self) -> Stages:
        return Stages(combiner=self)

    def shares(self, cohort: Cohort) -> Vector:
        return median_weights(cohort.changes, self.iterations, self.smoothing)
