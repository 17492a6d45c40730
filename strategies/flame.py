"""FLAME, after Nguyen et al., "FLAME: Taming Backdoors in Federated Learning" (2022)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat

from strategies.arrays import Vector, Weights, flatten, normalised
from strategies.base import Verdict, checked, dropped
from strategies.context import StrategyContext
from strategies.vectors import (
    VectorRule,
    clipping_factors,
    combined,
    cosines_from,
    inner_products,
    norms,
)


class Flame(VectorRule):
    """Keeps the majority's cluster of models, clips it to the median length, and adds noise."""

    blends = True  # the noise is only in its result
    needs_each_update = True

    @checked
    def __init__(self, context: StrategyContext, *, noise: NonNegativeFloat = 0.001) -> None:
        self.context, self.noise = context, noise

    def step(self, model: Weights, changes: Vector) -> tuple[Vector, Sequence[Verdict]]:
        shares = normalised(_majority(changes, flatten(model, self.context.parameters)))
        lengths = norms(changes)
        radius = float(np.median(lengths))
        step = combined(shares * clipping_factors(lengths, radius), changes)
        step += self.noise * radius * self.context.rng.standard_normal(len(step), np.float32)
        outside = dropped("outside the majority's cluster")
        return step, [Verdict(weight=share) if share else outside for share in shares.tolist()]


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
