"""The path for any `nn.Module` and any `Client`: one client after another."""

import random
import threading
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from clients.tasks.base import Task
from clients.training.client import Client
from clients.training.context import ClientContext
from clients.training.jobs import Job, Recipe, Trained, Weights, normalise
from clients.training.optimiser import Optimiser

_SCORING_BATCH = 128
_global_generator = threading.RLock()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Fix the generator that initialisers, dropout and shots draw from."""
    with _global_generator, torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


@contextmanager
def all_seeded(seed: int) -> Iterator[None]:
    """Fix NumPy's and Python's generators as well as PyTorch's, since a user's code may use any."""
    with seeded(seed):
        numpy_state, python_state = np.random.get_state(), random.getstate()
        np.random.seed(seed % 2**32)
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


class _BuiltIn(Client):
    def optimizer(self, model: nn.Module) -> Optimiser:
        return Optimiser([p for p in model.parameters() if p.requires_grad], self.context.settings)


class PlainPath:
    stack_size = 1

    def __init__(self, model: nn.Module, task: Task, *, channels_last: bool = True) -> None:
        # A user's own layer may call view(), which channels-last would break.
        known = ("torch.", "torchvision.", "timm.", "clients.")
        channels_last &= all(type(layer).__module__.startswith(known) for layer in model.modules())
        channels_last &= all(parameter.ndim < 5 for parameter in model.parameters())
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.model, self.task = model.to(memory_format=self.layout), task

    def train(self, weights: Weights, jobs: Sequence[Job], recipe: Recipe) -> list[Trained]:
        [job] = jobs

        def received() -> nn.Module:
            return load_weights(deepcopy(self.model), weights)

        # A user's client gets a copy, so that what it does to the model cannot reach the next.
        model = received() if job.method else load_weights(self.model, weights)
        method = job.method or _BuiltIn()
        method.context = ClientContext(job, recipe, self.task, self._inputs, received)
        seeding = all_seeded if job.method else seeded
        has_batches_of_one = min(recipe.batch_size, len(job.labels)) == 1
        seed = int(job.rng.spawn(1)[0].integers(2**62))
        with seeding(seed), ExitStack() as hooks:
            if has_batches_of_one:
                for layer in model.modules():
                    if isinstance(layer, _BatchNorm):
                        hooks.enter_context(layer.register_forward_pre_hook(_spare_single_values))
            metrics = method.train(model.train())
        return [Trained(weights_of(model, weights), _as_numbers(metrics))]

    @torch.no_grad()
    def logits(self, models: Sequence[Weights], inputs: Tensor) -> Tensor:
        outputs = []
        for weights in models:
            model = load_weights(self.model, weights).eval()
            with seeded(0):
                batches = inputs.split(_SCORING_BATCH)
                outputs.append(torch.cat([model(self._inputs(batch)) for batch in batches]))
        return torch.stack(outputs)

    def _inputs(self, inputs: Tensor) -> Tensor:
        return as_inputs(inputs, self.layout)


def _spare_single_values(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """One value for each channel has no variance, so BatchNorm uses its running statistics."""
    if inputs[0].numel() == inputs[0].shape[1]:
        layer.training = False


def _as_numbers(metrics: Any) -> dict[str, float]:
    if metrics is None:
        return {}
    if not isinstance(metrics, Mapping):
        kind = type(metrics).__name__
        raise TypeError(f"train must return a dict of metrics or None, and returned a {kind}")
    numbers = {}
    for key, value in metrics.items():
        try:
            numbers[str(key)] = float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):
            shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
            raise TypeError(
                f"the metric {key!r} must be one number, and has type {type(value).__name__}{shape}"
            ) from None
    return numbers


def as_inputs(stored: Tensor, layout: torch.memory_format = torch.contiguous_format) -> Tensor:
    """Turn stored examples into the floats that a model takes."""
    if stored.dtype != torch.uint8:
        return stored.clone()  # a model may change its input in place
    return normalise(stored.permute(0, 3, 1, 2).to(torch.float32, memory_format=layout))


def load_weights(model: nn.Module, weights: Weights) -> nn.Module:
    """Copy `weights` into the model. Arrays that they lack, such as frozen ones, stay unchanged."""
    was_training = model.training
    model.train()  # LeViT and others then forget what they have cached of their weights
    for name, tensor in model.state_dict().items():
        if name in weights:
            tensor.copy_(torch.tensor(weights[name]))
    return model if was_training else model.eval()


def weights_of(model: nn.Module, names: Container[str] | None = None) -> Weights:
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()
        for name, tensor in model.state_dict().items()
        if names is None or name in names
    }
