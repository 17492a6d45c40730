"""FedGreed, after Kritharakis, Makris, Jakovetic and Tserpes (arXiv 2508.18060)."""

from collections.abc import Sequence

import numpy as np
from pydantic import PositiveInt

from strategies.arrays import Vector, Weights, weighted_mean
from strategies.base import Aggregator, Outcome, Verdict, checked
from strategies.codes import Code
from strategies.context import StrategyContext
from strategies.logits import cross_entropy
from strategies.updates import Update

_ROUNDING = 1e-5  # the mean of equal models must tie with them


class FedGreed(Aggregator):
    """Adds models to the mean, lowest validation loss first, until the mean's loss rises."""

    needs_validation = True

    @checked
    def __init__(self, context: StrategyContext, *, at_most: PositiveInt | None = None) -> None:
        self.context, self.at_most = context, at_most

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        models = [update.weights for update in updates]
        losses = self._losses(models)
        first, *others = np.argsort(losses, kind="stable")[: self.at_most].tolist()
        chosen, mean, mean_loss = [first], models[first], losses[first]
        for candidate in others:
            trial = weighted_mean([mean, models[candidate]], [len(chosen), 1])
            [trial_loss] = self._losses([trial])
            if not (np.isfinite(trial_loss) and trial_loss <= mean_loss * (1 + _ROUNDING)):
                break
            chosen.append(candidate)
            mean, mean_loss = trial, trial_loss
        verdicts = [
            Verdict(weight=1 / len(chosen), score=loss)
            if i in chosen
            else Verdict(score=loss).overruled(Code.RANKED_OUT)
            for i, loss in enumerate(losses.tolist())
        ]
        return Outcome(mean, verdicts)

    def _losses(self, models: Sequence[Weights]) -> Vector:
        losses = cross_entropy(self.context.logits(models), self.context.labels).mean(axis=1)
        return np.nan_to_num(losses, nan=np.inf)
