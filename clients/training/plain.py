"""The path for any `nn.Module` and any `Client`: one client after another."""

import random
import threading
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from clients.client import Client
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
    """For a user's code, which may draw from NumPy's and Python's generators too."""
    with seeded(seed):
        np.random.seed(seed % 2**32)
        random.seed(seed)
        yield


class _BuiltIn(Client):
    def optimizer(self, model: nn.Module) -> Optimiser:
        return Optimiser([p for p in model.parameters() if p.requires_grad], self.context.settings)


class PlainPath:
    stack_size = 1

    def __init__(self, model: nn.Module, classes: int, *, channels_last: bool = True) -> None:
        # A stranger's code may call view(), which channels-last would break.
        known = ("torch.", "torchvision.", "timm.", "clients.")
        channels_last &= all(type(layer).__module__.startswith(known) for layer in model.modules())
        channels_last &= all(parameter.ndim < 5 for parameter in model.parameters())
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.model, self.classes = model.to(memory_format=self.layout), classes

    def train(self, weights: Weights, jobs: Sequence[Job], recipe: Recipe) -> list[Trained]:
        [job] = jobs

        def received() -> nn.Module:
            return load_weights(deepcopy(self.model), weights)

        # A user's client gets a copy, so that what it does to the model cannot reach the next.
        model = received() if job.method else load_weights(self.model, weights)
        method = job.method or _BuiltIn()
        method.context = ClientContext(job, recipe, self.classes, self._inputs, received)
        with (all_seeded if job.method else seeded)(int(job.rng.spawn(1)[0].integers(2**62))):
            metrics = method.train(model.train()) or {}
        return [Trained(weights_of(model, weights), {str(k): float(v) for k, v in metrics.items()})]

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


def as_inputs(stored: Tensor, layout: torch.memory_format = torch.contiguous_format) -> Tensor:
    if stored.dtype != torch.uint8:
        return stored.clone()  # a model may change its input in place
    return normalise(stored.permute(0, 3, 1, 2).to(torch.float32, memory_format=layout))


def load_weights(model: nn.Module, weights: Weights) -> nn.Module:
    """Those that are given. Frozen arrays do not travel, and stay as they are."""
    for name, tensor in model.state_dict().items():
        if name in weights:
            tensor.copy_(torch.tensor(weights[name]))
    return model


def weights_of(model: nn.Module, names: Container[str] | None = None) -> Weights:
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()
        for name, tensor in model.state_dict().items()
        if names is None or name in names
    }
