"""Edge filtering by validation accuracy, after Kim, Jeong and Gil.

"Malicious Client Defense Scheme Using Dynamic Filtering and Weighted Aggregation on Edge Servers
in a Hierarchical Federated Learning Architecture"
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Annotated

from pydantic import Field, PositiveInt

from strategies.arrays import Weights, normalised, weighted_mean
from strategies.base import Aggregator, Outcome, Verdict, checked
from strategies.codes import Code
from strategies.context import StrategyContext
from strategies.updates import Update

_ROUNDING = 1e-12  # an accuracy that equals the threshold on paper must pass


def filter_by_accuracy(
    histories: Sequence[Sequence[float]], top_n: int, threshold_percent: float
) -> list[Verdict]:
    """Judge clients by their recent accuracies, of which the last is this round's."""
    accuracies = [history[-1] for history in histories]
    threshold = fmean(sorted(accuracies)[-top_n:]) * threshold_percent / 100
    kept = [i for i, accuracy in enumerate(accuracies) if accuracy >= threshold - _ROUNDING]
    weights = dict(zip(kept, normalised([fmean(histories[i]) for i in kept]).tolist(), strict=True))
    scored = [Verdict(score=accuracy, threshold=threshold) for accuracy in accuracies]
    return [
        replace(verdict, weight=weights[i]) if i in kept else verdict.overruled(Code.LOW_ACCURACY)
        for i, verdict in enumerate(scored)
    ]


class EdgeStrategy(Aggregator):
    """Drops models far below the best validation accuracies, and weighs the rest by history."""

    needs_validation = True

    @checked
    def __init__(
        self,
        context: StrategyContext,
        *,
        top_n: PositiveInt = 3,
        threshold_percent: Annotated[float, Field(ge=0, le=100)] = 80.0,
        history: PositiveInt = 5,
    ) -> None:
        self.context = context
        self.top_n, self.threshold_percent, self.history = top_n, threshold_percent, history
        self.accuracies: dict[int, list[float]] = {}

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        models = [update.weights for update in updates]
        correct = self.context.logits(models).argmax(axis=2) == self.context.labels
        for update, accuracy in zip(updates, correct.mean(axis=1).tolist(), strict=True):
            earlier = self.accuracies.get(update.sender, [])
            self.accuracies[update.sender] = [*earlier, accuracy][-self.history :]
        histories = [self.accuracies[update.sender] for update in updates]
        verdicts = filter_by_accuracy(histories, self.top_n, self.threshold_percent)
        return Outcome(weighted_mean(models, [v.weight or 0.0 for v in verdicts]), verdicts)
