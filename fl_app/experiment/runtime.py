"""What one participant computes with: the model on its device, and its validation examples."""

from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from clients.data.examples import Examples
from clients.seeds import derive
from clients.training.devices import choose_device
from clients.training.jobs import Job, Recipe
from clients.training.plain import seeded
from clients.training.trainer import Trainer
from edge.messages import RoundRequest
from fl_app.config.schema import Config
from fl_app.experiment.builders import build_model
from strategies.arrays import Weights
from strategies.context import StrategyContext


def use_threads(count: int) -> None:
    torch.set_num_threads(count)
    threadpool_limits(count, user_api="blas")


class Runtime:
    def __init__(self, config: Config, classes: int, scoring: Examples) -> None:
        self.config, self.classes, self.scoring = config, classes, scoring
        self.device = choose_device(config.device)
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
            self.device,
            batch_size=config.training.batch_size,
            stacked=config.training.stacked,
        )
        self._inputs = self.trainer.place(scoring.inputs)
        self._labels = self.trainer.place(scoring.labels)

    def recipe(self, request: RoundRequest) -> Recipe:
        training = self.config.training
        return Recipe(
            **training.model_dump(exclude={"lr", "schedule", "stacked"}),
            lr=training.lr * training.schedule.share(request.round, self.config.rounds),
            proximal_mu=float(request.settings.get("proximal-mu", 0.0)),
        )

    def context(self, request: RoundRequest, rng: np.random.Generator) -> StrategyContext:
        batches = derive(self.config.seed, "validation batches", request.step)

        def train(weights: Weights) -> Weights:
            job = Job(self._inputs, self._labels, batches)
            [(_, trained)] = self.trainer.train(
                weights, [job], self.recipe(replace(request, settings={}))
            )
            if isinstance(trained, Exception):
                raise trained
            return trained

        return StrategyContext(
            labels=self.scoring.labels,
            logits=lambda models: self.trainer.logits(models, self._inputs),
            parameters=self.trainer.parameters,
            train=train,
            rng=rng,
        )
