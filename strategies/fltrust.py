"""FLTrust, after Cao, Fang, Liu and Gong (arXiv 2012.13995)."""

from collections.abc import Sequence

import numpy as np
from pydantic import PositiveFloat

from strategies.arrays import Vector, Weights, flatten, normalised
from strategies.base import Verdict, checked
from strategies.context import StrategyContext
from strategies.vectors import VectorRule, combined, norms


def trusted_step(changes: Vector, reference: Vector) -> tuple[Vector, Vector]:
    """Return sum(t_i * g_i * |g_0| / |g_i|) / sum(t_i), with t_i = max(0, cos), and the cosines."""
    lengths, length = np.maximum(norms(changes), 1e-30), max(float(norms(reference)), 1e-30)
    cosines = np.einsum("ij,j->i", changes, reference, dtype=np.float64) / (lengths * length)
    return combined(normalised(np.maximum(cosines, 0)) * length / lengths, changes), cosines


class FLTrust(VectorRule):
    """Trusts each update as far as it points the way of training on the validation set."""

    needs_validation = True

    @checked
    def __init__(self, context: StrategyContext, *, alpha: PositiveFloat = 1.0) -> None:
        self.context, self.alpha = context, alpha

    def step(self, model: Weights, changes: Vector) -> tuple[Vector, Sequence[Verdict]]:
        names = self.context.parameters
        reference = flatten(self.context.train(model), names) - flatten(model, names)
        self.length = float(norms(reference))
        step, cosines = trusted_step(changes, reference)
        weights = normalised(np.maximum(cosines, 0))
        return self.alpha * step, [
            Verdict(weight=weight, score=cosine, threshold=0.0)
            if cosine > 0
            else Verdict(
                kept=False,
                weight=0.0,
                score=cosine,
                threshold=0.0,
                reason="points away from training on the validation set",
            )
            for cosine, weight in zip(cosines.tolist(), weights.tolist(), strict=True)
        ]

    def bound(self, changes: Vector, step: Vector) -> Vector:
        return self.alpha * self.length * changes / np.maximum(norms(changes), 1e-30)[:, None]
