"""What one client trains on and how. Both paths draw their batches here, and so agree."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from clients.training.client import Client

Weights = dict[str, NDArray[Any]]

_BYTES_AT_ONCE = 16 * 2**20
"""Inputs are gathered in pieces of this size, so that a large set is never copied whole."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of one round's local training."""

    lr: float
    batch_size: int
    epochs: int = 1
    steps: int | None = None
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    momentum: float = 0.0
    weight_decay: float = 0.0
    clip_norm: float | None = None
    proximal_mu: float = 0.0
    augment: bool = False
    balanced_loss: bool = False
    bf16: bool = False
    round: int = 1
    config: Mapping[str, Any] = field(default_factory=dict)
    """What the strategies sent with the model."""


@dataclass(frozen=True)
class Placed:
    """Examples on the training device. On a CPU, the inputs may be `rows` of a shared array."""

    stored: Tensor
    labels: Tensor
    rows: Tensor | None = None

    def take(self, positions: Tensor) -> Tensor:
        return self.stored.index_select(0, positions if self.rows is None else self.rows[positions])

    @property
    def at_once(self) -> int:
        """How many examples to gather in one go."""
        return max(1, _BYTES_AT_ONCE // (self.stored[:1].nbytes or 1))

    def pieces(self) -> Iterator[Tensor]:
        if self.rows is None:
            return iter(self.stored.split(self.at_once))
        return (self.stored.index_select(0, rows) for rows in self.rows.split(self.at_once))


@dataclass(frozen=True)
class Job:
    """One client's examples, and its randomness for a round."""

    examples: Placed
    rng: np.random.Generator
    client: int = 0
    method: Client | None = None
    """The user's own client, or None for the built-in training."""

    @property
    def labels(self) -> Tensor:
        return self.examples.labels


@dataclass(frozen=True)
class Trained:
    weights: Weights
    metrics: dict[str, float]


class Path(Protocol):
    """A way to train and score one model's architecture with any weights."""

    model: nn.Module
    stack_size: int
    """The most jobs that one call of `train` may have."""

    def train(self, weights: Weights, jobs: Sequence[Job], recipe: Recipe) -> list[Trained]: ...

    def logits(self, models: Sequence[Weights], inputs: Tensor) -> Tensor:
        """Return the logits as [model, example, class]."""


Batch = tuple[Tensor, Tensor]


def normalise(images: Tensor) -> Tensor:
    """Map pixel values to [-2, 2], in place. The scale is fixed, so sites share no statistics."""
    return images.mul_(4 / 255).sub_(2)


def epochs(job: Job, recipe: Recipe) -> Iterator[Iterator[Batch]]:
    """Yield each epoch's batches. With `steps`, there is one run of that many full batches."""
    count = len(job.labels)
    size = min(recipe.batch_size, count)
    if recipe.steps:
        passes, wanted = 1, recipe.steps * size
    else:
        passes, wanted = recipe.epochs, count
    for _ in range(passes):
        shuffles = [job.rng.permutation(count) for _ in range(math.ceil(wanted / count))]
        order = _upload(np.concatenate(shuffles)[:wanted], job)
        yield _batches(job, order, batch_sizes(wanted, size), recipe.augment)


def _batches(job: Job, order: Tensor, sizes: list[int], augment: bool) -> Iterator[Batch]:
    """Gather and augment many batches at a time, which is faster than one by one."""
    step = max(1, job.examples.at_once // sizes[0])
    groups = [sizes[start : start + step] for start in range(0, len(sizes), step)]
    for group, positions in zip(groups, order.split(list(map(sum, groups))), strict=True):
        inputs = job.examples.take(positions)
        if augment:
            inputs = _cropped_and_flipped(inputs, job)
        yield from zip(inputs.split(group), job.labels[positions].split(group), strict=True)


def batch_sizes(count: int, size: int) -> list[int]:
    full, rest = divmod(count, size)
    sizes = [size] * full
    if rest == 1 and sizes:  # BatchNorm cannot train on one image, so it joins the batch before
        sizes[-1] += 1
    elif rest:
        sizes.append(rest)
    return sizes


def _cropped_and_flipped(images: Tensor, job: Job) -> Tensor:
    """Shift each image by up to an eighth of its sides, and mirror half of the images."""
    count, height, width, _ = images.shape

    def shifted(side: int) -> NDArray[np.int64]:
        reach = max(1, side // 8)
        shifts = job.rng.integers(-reach, reach + 1, (count, 1))
        return (np.arange(side) + shifts).clip(0, side - 1)

    rows, columns = shifted(height), shifted(width)
    flipped = job.rng.random((count, 1)) < 0.5
    columns = np.where(flipped, columns[:, ::-1], columns)
    each = torch.arange(count, device=images.device)[:, None, None]
    return images[each, _upload(rows, job)[:, :, None], _upload(columns, job)[:, None, :]]


def _upload(values: NDArray[Any], job: Job) -> Tensor:
    return torch.from_numpy(values).to(job.labels.device)
