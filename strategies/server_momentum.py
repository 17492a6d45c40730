"""Server momentum, after Son and Kim, "Analyzing quantum federated learning algorithms"."""

from typing import Annotated

from pydantic import Field

from strategies.arrays import Weights, likely_parameters
from strategies.base import Role, checked
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from strategies.pipeline import Pipeline, Stages, Step


class ServerMomentum(Pipeline, Step):
    """With delta = w - combined: m = mu*m + (1-mu)*delta, then w = w - eta*m.

    Buffers stay as they were combined. With mu=0 and eta=1 this is `fedavg`.
    """

    chain_role = Role.STEP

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

    def stages(self) -> Stages:
        return Stages(steps=[self])

    def step(self, cohort: Cohort, combined: Weights | None) -> Weights | None:
        if combined is None:
            return None
        model, stepped = cohort.model, dict(combined)
        for name in self.context.parameters if self.context else likely_parameters(model):
            delta = model[name] - combined[name]
            self.momentum[name] = self.mu * self.momentum.get(name, 0.0) + (1 - self.mu) * delta
            stepped[name] = model[name] - self.eta * self.momentum[name]
        return stepped
