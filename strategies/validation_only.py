"""The reference that a defence must beat to be worth its clients."""

from collections.abc import Sequence

from pydantic import PositiveInt

from strategies.arrays import Weights
from strategies.base import Aggregator, Instruction, Outcome, checked
from strategies.context import StrategyContext
from strategies.updates import Update


class ValidationOnly(Aggregator):
    """Asks no client, and trains on the validation images that the defences see."""

    needs_validation = True

    @checked
    def __init__(self, context: StrategyContext, *, passes: PositiveInt = 1) -> None:
        self.context, self.passes = context, passes

    def instruct(self, number: int, offer: Instruction) -> list[Instruction]:
        return []

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        for _ in range(self.passes):
            model = self.context.train(model)
        return Outcome(model)
