"""The audit's three bounds. Each takes its scale from the validation examples, never from peers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from strategies.arrays import Vector, Weights, cast_like, unflatten, weighted_mean
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from strategies.evidence import evidence_on, trusted_step
from strategies.pipeline import Bound
from strategies.vectors import clipping_factors, norms

_MOST_LOGITS = 15.0
"""Training stops pushing once an answer is certain, so honest updates move logits no further."""
_SAMPLE = 64
"""That many examples are enough to measure it."""
_FREE_GROWTH = 0.5
"""Honest updates lie along the weights by up to about this share of their length."""


@dataclass(frozen=True)
class LimitGrowth(Bound):
    """Takes multiples of the model out of an update.

    In each array w, split the update d into g = sign * <d, w> / |w| and the rest r. With the same
    g_t for the trusted step t:

        g <= 0.5 * |r| + max(0, g_t) * max(1, |r| / |t|)
    """

    context: StrategyContext
    sign: Literal[1, -1]
    """1 limits growth, and -1 limits shrinking."""

    def bound(self, cohort: Cohort) -> Cohort:
        rows = np.array([cohort.bounded_change(n) for n in range(len(cohort.updates))])
        trusted = trusted_step(cohort, self.context)
        for array in cohort.arrays:
            if not (length := norms(cohort.start[array])):
                continue
            direction = (self.sign * cohort.start[array] / length).astype(rows.dtype)
            growth = rows[:, array] @ direction
            rows[:, array] -= np.outer(growth, direction)
            rest = norms(rows[:, array])
            work = np.maximum(1, rest / (norms(trusted[array]) or np.inf))
            limit = _FREE_GROWTH * rest + max(0, trusted[array] @ direction) * work
            rows[:, array] += np.outer(np.minimum(growth, limit).astype(rows.dtype), direction)
        rows[~np.isfinite(rows).all(axis=1)] = 0  # an update so large that it overflowed
        return cohort.with_changes(rows)


@dataclass(frozen=True)
class LimitEffect(Bound):
    """Halves an update until it moves the logits by at most 15, as a root mean square."""

    context: StrategyContext

    def bound(self, cohort: Cohort) -> Cohort:
        rows = self.context.sample(_SAMPLE)
        [before] = self.context.logits([cohort.model], rows)
        factors, pending = np.ones(len(cohort.updates)), np.arange(len(cohort.updates))
        while len(pending):
            models = [_partway(cohort, n, factors[n]) for n in pending.tolist()]
            after = self.context.logits(models, rows)
            sizes = np.sqrt((after - before).var(axis=2, dtype=np.float64).mean(axis=1))
            # An effect can grow as a high power of the length, so it is cut by its fourth root.
            excess = np.nan_to_num(sizes / _MOST_LOGITS, nan=np.inf).clip(max=2.0**64)
            is_over = (excess > 1) & (factors[pending] > 0)
            pending = pending[is_over]
            factors[pending] /= 2 ** np.ceil(np.log2(excess[is_over]) / 4)
        return cohort.rescaled(factors)


@dataclass(frozen=True)
class LimitLength(Bound):
    """|d| <= multiple * |t| * |effect of d| / |effect of t|, where t is the trusted step.

    An update may be only as long as what the validation examples see of it warrants. That leaves
    little room for a payload that they cannot see.
    """

    context: StrategyContext
    multiple: float

    def bound(self, cohort: Cohort) -> Cohort:
        sizes = evidence_on(cohort, self.context).relative_sizes
        radii = self.multiple * (norms(trusted_step(cohort, self.context)) or np.inf) * sizes
        return cohort.rescaled(clipping_factors(cohort.bounded_lengths, radii))


def _partway(cohort: Cohort, n: int, share: float) -> Weights:
    """The model that lies this share of the way to sender n's, buffers included."""
    old = {k: values for k, values in cohort.model.items() if k not in cohort.parameters}
    buffers = cast_like(weighted_mean([old, cohort.updates[n].weights], [1 - share, share]), old)
    moved: Vector = cohort.start + float(share) * cohort.bounded_change(n)
    return unflatten(moved, cohort.model | buffers, cohort.parameters)
