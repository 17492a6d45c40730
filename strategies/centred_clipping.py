"""Centred clipping, after Karimireddy, He and Jaggi, "Learning from History"."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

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


@dataclass(frozen=True)
class WorkerMomentum(Bound):
    """Puts m_i = beta * m_i + (1 - beta) * x_i in place of each update x_i, from m_i = 0.

    Averaging shrinks the honest senders' noise, so that a small, steady bias cannot hide in it.
    """

    beta: float
    averages: dict[int, Vector]
    """Each sender's m_i, which this stage updates."""

    def bound(self, cohort: Cohort) -> Cohort:
        rows = (1 - self.beta) * cohort.changes
        for update, row in zip(cohort.updates, rows, strict=True):
            row += self.beta * self.averages.get(update.sender, 0.0)
            self.averages[update.sender] = row
        return cohort.with_changes(rows)


class CentredClipping(Pipeline, Bound, Combiner):
    """The mean of the updates, each clipped to a ball around the last round's step."""

    @checked
    def __init__(
        self,
        context: StrategyContext,
        *,
        tau: PositiveFloat = 1.0,
        iterations: PositiveInt = 1,
        momentum: Annotated[float, Field(ge=0, lt=1)] = 0.0,
    ) -> None:
        self.context, self.tau, self.iterations = context, tau, iterations
        self.momentum = momentum
        self.averages: dict[int, Vector] = {}
        self.centre: Vector = np.zeros(1, dtype=np.float32)

    def stages(self) -> Stages:
        if self.momentum:
            averaging = WorkerMomentum(self.momentum, self.averages)
            return Stages(screens=[averaging, self], combiner=self)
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
