"""Lets the trusted examples teach, and not only judge."""

from collections.abc import Sequence

from pydantic import PositiveFloat, PositiveInt

from strategies.arrays import Weights, cast_like
from strategies.base import Aggregator, Outcome, average, checked
from strategies.context import StrategyContext
from strategies.updates import Update


class ServerTraining(Aggregator):
    """Takes the mean of the models, and trains it on the validation examples."""

    needs_validation = True
    blends = optimises = needs_no_update = True

    @checked
    def __init__(
        self,
        context: StrategyContext,
        *,
        epochs: PositiveInt = 1,
        lr_factor: PositiveFloat = 0.25,
        augment: bool = True,
    ) -> None:
        self.context, self.epochs = context, epochs
        self.lr_factor, self.augment = lr_factor, augment

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        mean = average(updates, [update.client_count for update in updates])
        assert mean.model is not None
        trained = self.context.train(
            cast_like(mean.model, model),
            lr_factor=self.lr_factor,
            epochs=self.epochs,
            augment=self.augment,
        )
        return Outcome(trained, mean.verdicts)
