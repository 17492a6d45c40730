"""FedVal, after Valadi, Qiu, de Gusmão, Lane and Alibeigi (arXiv 2306.04040)."""

from collections.abc import Sequence

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from strategies.arrays import Vector, Weights, normalised, weighted_mean
from strategies.base import Aggregator, Outcome, Verdict, checked
from strategies.codes import Code
from strategies.context import StrategyContext
from strategies.logits import cross_entropy
from strategies.updates import Update

_WORST_LOSS = -np.log(1e-4)
_FIRST_POWER = 3.0


class FedVal(Aggregator):
    """Weighs each model by how far its loss lies below the others' mean, class by class.

    Classes on which all do badly count for more, by a power that is chosen anew in each round.
    """

    needs_validation = True

    @checked
    def __init__(
        self,
        context: StrategyContext,
        *,
        class_slope: PositiveFloat = 3.0,
        overall_slope: PositiveFloat = 2.0,
        baseline: NonNegativeFloat = 10.0,
    ) -> None:
        self.context, self.baseline = context, baseline
        self.class_slope, self.overall_slope = class_slope, overall_slope
        self.power = _FIRST_POWER

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        models = [update.weights for update in updates]
        losses = self._class_losses(models)
        powers = sorted({self.power, max(1.0, self.power - 0.5), self.power + 0.5, _FIRST_POWER})
        scores = [self._scores(losses, power) for power in powers]
        shares = [normalised(np.maximum(0, each)) for each in scores]
        means = [weighted_mean(models, each) for each in shares]
        best = int(self._class_losses(means).mean(axis=1).argmin())
        self.power = powers[best]
        verdicts = [
            Verdict(weight=share, score=score)
            if share
            else Verdict(score=score).overruled(Code.HIGH_LOSS)
            for share, score in zip(shares[best].tolist(), scores[best].tolist(), strict=True)
        ]
        return Outcome(means[best], verdicts)

    def _class_losses(self, models: Sequence[Weights]) -> Vector:
        """[model, class]"""
        labels = self.context.labels
        losses = np.fmin(cross_entropy(self.context.logits(models), labels), _WORST_LOSS)
        return np.stack([losses[:, labels == c].mean(axis=1) for c in np.unique(labels)], axis=1)

    def _scores(self, losses: Vector, power: float) -> Vector:
        lag = np.maximum(1, losses.mean(axis=0) / (losses.mean() or 1)) ** power
        by_class = self.class_slope * lag * _leads(losses) + self.baseline
        overall = self.overall_slope * _leads(losses.mean(axis=1)) + self.baseline
        return by_class.sum(axis=1) + overall


def _leads(losses: Vector) -> Vector:
    """How far each lies below the mean over models, in mean absolute deviations."""
    leads = losses.mean(axis=0) - losses
    return leads / np.maximum(np.abs(leads).mean(axis=0), 1e-12)
