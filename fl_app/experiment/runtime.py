"""What one participant computes with: the model on its device, and its validation examples."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from clients.data.examples import Examples
from clients.seeds import derive
from clients.training.devices import choose_device
from clients.training.jobs import Job, Recipe, renormalised
from clients.training.plain import seeded
from clients.training.trainer import Trainer
from edge.messages import RoundRequest
from fl_app.config.names import flower_app
from fl_app.config.schema import Config
from fl_app.experiment.builders import build_model
from strategies.arrays import Weights, likely_parameters
from strategies.context import StrategyContext


def use_threads(count: int) -> None:
    torch.set_num_threads(count)
    threadpool_limits(count, user_api="blas")


class Runtime:
    def __init__(self, config: Config, classes: int, scoring: Examples) -> None:
        self.config, self.classes, self.scoring = config, classes, scoring
        self.device, self.app = choose_device(config.device), flower_app(config.client)
        self.model_seed = int(derive(config.seed, "model").integers(2**62))

    @cached_property
    def trainer(self) -> Trainer:
        """A run with no data has none: its ClientApp does all the computing."""
        config, shape = self.config, self.scoring.shape
        assert config.model and self.classes
        with seeded(self.model_seed):
            model = build_model(config.model, shape, self.classes)
            if config.data.mean is not None or config.data.std is not None:
                model = renormalised(model, config.data.mean, config.data.std)
            with torch.no_grad():  # which also gives lazy layers their weights
                logits = model.eval()(torch.zeros(2, *shape))
        if getattr(logits, "shape", None) != (2, self.classes):
            found = tuple(logits.shape) if torch.is_tensor(logits) else type(logits).__name__
            raise ValueError(
                f"2 examples must give logits of shape (2, {self.classes}), not {found}"
            )
        return Trainer(
            model,
            shape,
            self.classes,
            self.device,
            batch_size=config.training.batch_size,
            stacked=config.training.stacked,
        )

    def parameters(self, model: Weights) -> Sequence[str]:
        return self.trainer.parameters if self.classes else likely_parameters(model)

    def recipe(self, request: RoundRequest) -> Recipe:
        training = self.config.training
        return Recipe(
            **training.model_dump(exclude={"lr", "schedule", "stacked"}),
            lr=training.lr * training.schedule.share(request.round, self.config.rounds),
            round=request.round,
            config=request.settings,
            proximal_mu=float(request.settings.get("proximal-mu", 0.0)),
        )

    def context(self, request: RoundRequest, rng: np.random.Generator) -> StrategyContext:
        batches = derive(self.config.seed, "validation batches", request.step)

        def train(weights: Weights) -> Weights:
            job, recipe = Job(*self._resident, batches), self.recipe(replace(request, settings={}))
            [(_, trained)] = self.trainer.train(weights, [job], recipe)
            if isinstance(trained, Exception):
                raise trained
            return trained.weights

        return StrategyContext(
            labels=self.scoring.labels,
            logits=lambda models: self.trainer.logits(models, self._resident[0]),
            parameters=self.parameters(request.model),
            train=train,
            rng=rng,
        )

    @cached_property
    def _resident(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.trainer.place(self.scoring.inputs), self.trainer.place(self.scoring.labels)
