"""What one participant computes with: the model on its device, and its validation images."""

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from clients.data.examples import Examples
from clients.seeds import derive
from clients.training.devices import choose_device
from clients.training.jobs import Job, Recipe
from clients.training.plain import seeded
from clients.training.trainer import Trainer
from fl_app.components import build_model
from fl_app.config.schema import Config
from strategies.arrays import Weights
from strategies.context import StrategyContext


def use_threads(count: int) -> None:
    torch.set_num_threads(count)
    threadpool_limits(count, user_api="blas")


class Site:
    def __init__(self, config: Config, classes: int, scoring: Examples) -> None:
        self.config, self.classes, self.scoring = config, classes, scoring
        with seeded(int(derive(config.seed, "model").integers(2**62))):
            model = build_model(config.model, scoring.shape, classes)
            with torch.no_grad():  # which also gives lazy layers their weights
                logits = model.eval()(torch.zeros(2, *scoring.shape))
        if getattr(logits, "shape", None) != (2, classes):
            found = tuple(logits.shape) if torch.is_tensor(logits) else type(logits).__name__
            raise ValueError(f"2 examples must give logits of shape (2, {classes}), not {found}")
        self.trainer = Trainer(
            model,
            scoring.shape,
            classes,
            choose_device(config.device),
            batch_size=config.training.batch_size,
            stacked=config.training.stacked,
        )
        self._images = self.trainer.place(scoring.inputs)
        self._labels = self.trainer.place(scoring.labels)

    def recipe(self, number: int, proximal_mu: float = 0.0) -> Recipe:
        training = self.config.training
        return Recipe(
            **training.model_dump(exclude={"lr", "schedule", "stacked"}),
            lr=training.lr * training.schedule.share(number, self.config.rounds),
            proximal_mu=proximal_mu,
        )

    def context(self, number: int, step: int, rng: np.random.Generator) -> StrategyContext:
        batches = derive(self.config.seed, "validation batches", step)

        def train(weights: Weights) -> Weights:
            job = Job(self._images, self._labels, batches)
            [(_, trained)] = self.trainer.train(weights, [job], self.recipe(number))
            if isinstance(trained, Exception):
                raise trained
            return trained

        return StrategyContext(
            labels=self.scoring.labels,
            logits=lambda models: self.trainer.logits(models, self._images),
            parameters=self.trainer.parameters,
            train=train,
            rng=rng,
        )
