"""What one participant computes with: the model on its device, and its validation examples."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import nn

from clients.data.examples import Examples, Indices
from clients.memory import is_out_of_memory
from clients.models.zoo import WeightsError
from clients.seeds import derive, seed_from_system
from clients.tasks.base import Task
from clients.training.devices import choose_device
from clients.training.jobs import Job, Placed, Recipe
from clients.training.trainer import Trainer
from edge.messages import RoundRequest
from fl_app.config.names import flower_app
from fl_app.config.schema import Config
from fl_app.errors import InputError
from fl_app.experiment.model_parts import Base, ModelParts
from strategies import floor
from strategies.arrays import Weights, likely_parameters
from strategies.context import StrategyContext
from strategies.plugins import describe


def use_threads(count: int) -> None:
    torch.set_num_threads(count)
    _thread_pools().limit(limits=count, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


class Runtime:
    def __init__(
        self,
        config: Config,
        task: Task,
        scoring: Examples,
        base: Base | None = None,
        *,
        is_real: bool = False,
    ) -> None:
        """Given a `base`, it fetches no weights itself, since another process has done that.

        `is_real` marks a deployed participant that is not rehearsing. Others know the config's
        seed, so all that it draws comes from the operating system instead.
        """
        self.is_real = is_real
        self.config, self.task, self.scoring = config, task, scoring
        self.device, self.app = choose_device(config.device), flower_app(config.client)
        self.model_parts = ModelParts(config, task, self.device, base)

    @cached_property
    def trainer(self) -> Trainer:
        """Only for a task with data. Otherwise the ClientApp does all the computing."""
        module, shape, frozen = self.model_parts.trained_part()
        training = self.config.training
        return Trainer(
            module,
            shape,
            self.task,
            self.device,
            batch_size=training.batch_size,
            stacked=training.stacked,
            frozen=frozen,
        )

    @property
    def stack_size(self) -> int:
        """How many clients train as one."""
        return 1 if self.config.client else self.trainer.path.stack_size

    @cached_property
    def encoded_scoring(self) -> Examples:
        return self.model_parts.encode(self.scoring)

    @cached_property
    def folds(self) -> Indices:
        """The floor's fold for each scoring example, or -1 where `server-training` uses it."""
        # Their order is stratified, so each stretch of them has the class shares of the whole.
        folds = np.arange(len(self.scoring)) * floor.FOLDS // len(self.scoring)
        if self.scoring.groups is not None:
            folds = np.unique(self.scoring.groups, return_inverse=True)[1] % floor.FOLDS
        sections = filter(None, (self.config.edge, self.config.server))
        if any(stage.name == "server-training" for each in sections for stage in each.stages):
            folds[folds > 0] = -1
        return folds

    def rng(self, purpose: str, *place: int) -> np.random.Generator:
        if self.is_real:
            return np.random.default_rng()
        return derive(self.config.seed, purpose, *place)

    def refresh_generators(self) -> None:
        """Call this before a user's code runs. A fixed seed may have been set since last time."""
        if self.is_real:
            seed_from_system()

    def place(self, examples: Examples) -> Placed:
        """On the device, and as the trained part of the model takes them."""
        return self.trainer.place(self.model_parts.encode(examples))

    def parameters(self, model: Weights) -> Sequence[str]:
        return self.trainer.parameters if self.task.has_data else likely_parameters(model)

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
        batches = self.rng("validation batches", request.step)

        # The trainer sets fixed seeds, which must not reach what the strategy draws next.
        def logits(models: Sequence[Weights], rows: Indices | None = None) -> NDArray[np.float32]:
            found = self.trainer.logits(models, self._placed(rows))
            self.refresh_generators()
            return found

        @contextmanager
        def module(weights: Weights) -> Iterator[nn.Module]:
            with self.trainer.lend(weights) as lent:
                self.refresh_generators()
                yield lent

        def train(
            weights: Weights,
            *,
            lr_factor: float = 1.0,
            epochs: int | None = None,
            steps: int | None = None,
            rows: Indices | None = None,
            augment: bool = False,
        ) -> Weights:
            recipe = self.recipe(replace(request, settings={}))
            if epochs or steps:
                recipe = replace(recipe, epochs=epochs or recipe.epochs, steps=steps)
            recipe = replace(
                recipe,
                lr=lr_factor * recipe.lr,
                augment=recipe.augment or (augment and self.encoded_scoring.are_images),
            )
            job = Job(self._placed(rows), batches)
            [(_, trained)] = self.trainer.train(weights, [job], recipe)
            self.refresh_generators()
            if isinstance(trained, Exception):
                raise trained
            return trained.weights

        return StrategyContext(
            labels=self.scoring.labels,
            logits=logits,
            parameters=self.parameters(request.model),
            train=train,
            rng=rng,
            classes=self.task.classes,
            module=module,
            held_out=np.flatnonzero(self.folds >= 0) if self.config.floor else np.arange(0),
            inputs=lambda rows: self.trainer.inputs(self._resident, rows),
        )

    def _placed(self, rows: Indices | None) -> Placed:
        return self._resident if rows is None else self.trainer.place(self.encoded_scoring[rows])

    @cached_property
    def _resident(self) -> Placed:
        return self.trainer.place(self.encoded_scoring)


def tried_runtime(
    config: Config, task: Task, scoring: Examples, base: Base | None = None, uses_cache: bool = True
) -> Runtime:
    """Build a runtime and its model on the CPU, or raise an `InputError` that says what failed."""
    runtime = Runtime(config.model_copy(update={"device": "cpu"}), task, scoring, base)
    runtime.model_parts.uses_cache = uses_cache
    try:
        if task.has_data and not runtime.trainer.parameters:
            raise ValueError("it has no parameter to train")
    except WeightsError as error:
        raise InputError(f"model: {error}") from error
    except Exception as error:
        if is_out_of_memory(error) or isinstance(error, InputError):
            raise
        raise InputError(f"model: it fails on {task.spec.describe()}: {describe(error)}") from error
    return runtime
