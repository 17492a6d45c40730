"""Lets the trusted examples teach, and not only judge."""

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from strategies.arrays import Weights
from strategies.base import Role, checked
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from strategies.pipeline import Pipeline, Stages, Step


class ServerTraining(Pipeline, Step):
    """Trains the combined model on the validation examples, or the old one if there is none."""

    needs_validation = True
    chain_role = Role.STEP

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

    def stages(self) -> Stages:
        return Stages(steps=[self])

    def step(self, cohort: Cohort, combined: Weights | None) -> Weights:
        rows = np.setdiff1d(np.arange(len(self.context.labels)), self.context.held_out)
        return self.context.train(
            combined or cohort.model,
            lr_factor=self.lr_factor,
            epochs=self.epochs,
            augment=self.augment,
            rows=rows if len(rows) else None,
        )
