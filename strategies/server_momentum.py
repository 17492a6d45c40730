"""Server momentum, after Son and Kim, "Analyzing quantum federated learning algorithms"."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from strategies.arrays import Weights, likely_parameters
from strategies.base import Aggregator, Outcome, average, checked
from strategies.context import StrategyContext
from strategies.updates import Update


class ServerMomentum(Aggregator):
    """With delta = w - mean(models): m = mu*m + (1-mu)*delta, then w = w - eta*m.

    Buffers take the mean. With mu=0 and eta=1 this is `fedavg`.
    """

    blends = optimises = True

    @checked
    def __init__(
        self,
        context: StrategyContext | None = None,
        *,
        mu: Annotated[float, Field(ge=0, lt=1)] = 0.9,
        eta: Annotated[float, Field(gt=0)] = 1.0,
    ) -> None:
        self.context, self.mu, self.eta = context, mu, eta
        self.momentum: Weights = {}

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        mean = average(updates, [update.client_count for update in updates])
        assert mean.model is not None
        stepped = dict(mean.model)
        for name in self.context.parameters if self.context else likely_parameters(model):
            delta = model[name] - mean.model[name]
            self.momentum[name] = self.mu * self.momentum.get(name, 0.0) + (1 - self.mu) * delta
            stepped[name] = model[name] - self.eta * self.momentum[name]
        return Outcome(stepped, mean.verdicts)
