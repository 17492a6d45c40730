"""The reference that a defence must beat to be worth its clients."""

from collections.abc import Sequence

from pydantic import PositiveFloat, PositiveInt

from strategies.arrays import Weights
from strategies.base import Aggregator, Instruction, Outcome, Role, checked
from strategies.context import StrategyContext
from strategies.updates import Update


class ValidationOnly(Aggregator):
    """Asks no client, and trains on the validation examples that the defences see."""

    needs_validation = True
    chain_role = Role.COMBINER

    @checked
    def __init__(
        self,
        context: StrategyContext,
        *,
        passes: PositiveInt = 1,
        lr_factor: PositiveFloat = 1.0,
        augment: bool = True,
    ) -> None:
        self.context, self.passes = context, passes
        self.lr_factor, self.augment = lr_factor, augment

    def instruct(self, number: int, offer: Instruction) -> list[Instruction]:
        return []

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        for _ in range(self.passes):
            model = self.context.train(model, lr_factor=self.lr_factor, augment=self.augment)
        return Outcome(model)
