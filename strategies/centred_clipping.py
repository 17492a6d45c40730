"""Centred clipping, after Karimireddy, He and Jaggi, "Learning from History"."""

from dataclasses import replace

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from strategies.arrays import Vector, normalised
from strategies.base import Outcome, checked
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from strategies.pipeline import Bound, Combiner, Pipeline, Stages
from strategies.vectors import blocks, clipping_factors, combined, norms


def clip_around(points: Vector, centre: Vector, tau: float) -> tuple[Vector, Vector]:
    """Return v + mean((x_i - v) * min(1, tau / |x_i - v|)), and those factors."""
    squares = sum(np.vecdot(block, block) for block in blocks(points, centre))
    factors = clipping_factors(np.sqrt(squares), tau)
    return centre + combined(factors / len(points), points, centre), factors


class CentredClipping(Pipeline, Bound, Combiner):
    """The mean of the updates, each clipped to a ball around the last round's step."""

    @checked
    def __init__(
        self, context: StrategyContext, *, tau: PositiveFloat = 1.0, iterations: PositiveInt = 1
    ) -> None:
        self.context, self.tau, self.iterations = context, tau, iterations
        self.centre: Vector = np.zeros(1, dtype=np.float32)

    def stages(self) -> Stages:
        return Stages(screens=[self], combiner=self)

    def bound(self, cohort: Cohort) -> Cohort:
        """Move the centre, and bring each update to within `tau` of it."""
        for _ in range(self.iterations):
            centre, factors = clip_around(cohort.changes, self.centre, self.tau)
            self.centre = centre.astype(cohort.changes.dtype)
        offsets = cohort.changes - self.centre
        clipped = self.centre + clipping_factors(norms(offsets), self.tau)[:, None] * offsets
        return replace(cohort.with_changes(clipped), verdicts=cohort.weighted(normalised(factors)))

    def combine(self, cohort: Cohort) -> Outcome:
        shares = np.array([verdict.weight for verdict in cohort.verdicts])
        return Outcome(cohort.moved_by(self.centre, shares), cohort.verdicts)
