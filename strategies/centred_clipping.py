"""Centred clipping, after Karimireddy, He and Jaggi, "Learning from History"."""

from collections.abc import Sequence

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from strategies.arrays import Vector, Weights, normalised
from strategies.base import Verdict, checked
from strategies.context import StrategyContext
from strategies.vectors import VectorRule, blocks, clipping_factors, combined, norms


def clip_around(points: Vector, centre: Vector, tau: float) -> tuple[Vector, Vector]:
    """Return v + mean((x_i - v) * min(1, tau / |x_i - v|)), and those factors."""
    squares = sum(np.vecdot(block, block) for block in blocks(points, centre))
    factors = clipping_factors(np.sqrt(squares), tau)
    return centre + combined(factors / len(points), points, centre), factors


class CentredClipping(VectorRule):
    """The mean of the updates, each clipped to a ball around the last round's step."""

    @checked
    def __init__(
        self, context: StrategyContext, *, tau: PositiveFloat = 1.0, iterations: PositiveInt = 1
    ) -> None:
        self.context, self.tau, self.iterations = context, tau, iterations
        self.centre: Vector = np.zeros(1, dtype=np.float32)

    def step(self, model: Weights, changes: Vector) -> tuple[Vector, Sequence[Verdict]]:
        for _ in range(self.iterations):
            centre, factors = clip_around(changes, self.centre, self.tau)
            self.centre = centre.astype(changes.dtype)
        return self.centre, [Verdict(weight=weight) for weight in normalised(factors).tolist()]

    def bound(self, changes: Vector, step: Vector) -> Vector:
        offsets = changes - step
        return step + clipping_factors(norms(offsets), self.tau)[:, None] * offsets
