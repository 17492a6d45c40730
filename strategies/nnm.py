"""Nearest-neighbour mixing, after Allouah et al., "Fixing by Mixing" (2023)."""

from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeInt

from strategies.base import Outcome, Role, Verdict, checked
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from strategies.pipeline import Bound, Combiner, Pipeline, Stages
from strategies.vectors import inner_products


class NearestNeighbourMixing(Pipeline):
    """The trimmed mean of the mixed updates, for n senders of which f may attack."""

    @checked
    def __init__(
        self, context: StrategyContext, *, num_malicious_nodes: NonNegativeInt = 0
    ) -> None:
        self.context, self.num_malicious_nodes = context, num_malicious_nodes

    @property
    def chain_role(self) -> Role:
        return Role.FILTER

    def stages(self) -> Stages:
        return Stages(
            screens=[MixWithNeighbours(self.context, self.num_malicious_nodes)],
            combiner=TrimmedMean(self.context, self.num_malicious_nodes),
        )


@dataclass(frozen=True)
class MixWithNeighbours(Bound):
    """y_i = the mean of the n - f updates nearest to x_i, which include x_i itself."""

    context: StrategyContext
    assumed_attackers: int

    def bound(self, cohort: Cohort) -> Cohort:
        attackers = self.context.attackers_among(cohort.updates, self.assumed_attackers)
        neighbours = len(cohort.updates) - attackers
        products = inner_products(cohort.changes)
        squares = np.diag(products)
        squared_distances = squares[:, None] + squares - 2 * products
        nearest = squared_distances.argsort(axis=1, kind="stable")[:, :neighbours]
        mixing = np.zeros(products.shape, cohort.changes.dtype)
        np.put_along_axis(mixing, nearest, 1 / neighbours, axis=1)
        return cohort.with_changes(mixing @ cohort.changes)


@dataclass(frozen=True)
class TrimmedMean(Combiner):
    """Each coordinate's mean without its f lowest and f highest values, or else its median."""

    context: StrategyContext
    assumed_attackers: int

    def combine(self, cohort: Cohort) -> Outcome:
        updates = cohort.kept_updates()
        attackers = self.context.attackers_among(updates, self.assumed_attackers)
        cut = min(attackers, (len(updates) - 1) // 2)
        model = {}
        for name in cohort.model:
            ordered = np.sort([update.weights[name] for update in updates], axis=0)
            model[name] = np.asarray(ordered[cut : len(updates) - cut].mean(axis=0))
        # Each coordinate trims other senders, so none is kept or dropped as a whole.
        return Outcome(model, [Verdict(kept=None)] * len(cohort.updates))
