"""FLAME, after Nguyen et al., "FLAME: Taming Backdoors in Federated Learning" (2022)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat

from strategies.arrays import Vector, normalised
from strategies.base import Outcome, Role, Verdict, checked
from strategies.codes import Code
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from strategies.pipeline import Combiner, Filter, Pipeline, Stages
from strategies.vectors import clipping_factors, cosines_from, inner_products


class Flame(Pipeline, Filter, Combiner):
    """Keeps the majority's cluster of models, clips it to the median length, and adds noise."""

    chain_role = Role.COMBINER  # the noise is only in its result

    @checked
    def __init__(self, context: StrategyContext, *, noise: NonNegativeFloat = 0.001) -> None:
        self.context, self.noise = context, noise

    def stages(self) -> Stages:
        return Stages(screens=[self], combiner=self)

    def judge(self, cohort: Cohort) -> Sequence[Verdict]:
        return cohort.dropping(~_majority(cohort.changes, cohort.start), Code.OUTSIDE_CLUSTER)

    def combine(self, cohort: Cohort) -> Outcome:
        shares, radius = normalised(cohort.kept), float(np.median(cohort.lengths))
        step = cohort.mean_change(shares * clipping_factors(cohort.lengths, radius))
        step += self.noise * radius * self.context.rng.standard_normal(len(step), np.float32)
        return Outcome(cohort.moved_by(step, shares), cohort.weighted(shares))


def _majority(changes: Vector, start: Vector) -> NDArray[np.bool_]:
    """By HDBSCAN on the cosine distances between whole models."""
    from sklearn.cluster import HDBSCAN

    if len(changes) < 3:
        return np.ones(len(changes), bool)
    distances = np.maximum(0, 1 - cosines_from(inner_products(changes, -start)))
    np.fill_diagonal(distances, 0)
    clustering = HDBSCAN(
        len(changes) // 2 + 1, 1, metric="precomputed", allow_single_cluster=True, copy=True
    )
    return clustering.fit_predict(distances) >= 0
