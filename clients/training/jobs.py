"""What one client trains on and how. Both paths draw their batches here, and so agree."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from clients.training.client import Client

Weights = dict[str, NDArray[Any]]

_BYTES_AT_ONCE = 16 << 20


@dataclass(frozen=True, kw_only=True)
class Recipe:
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
        """How many to gather in one go."""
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
    """None is the built-in training."""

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
        """[model, example, class]"""


Batch = tuple[Tensor, Tensor]


def normalise(images: Tensor) -> Tensor:
    """Map pixel values to [-2, 2], in place. Constants, so that no site needs another's data."""
    return images.mul_(4 / 255).sub_(2)


def epochs(job: Job, recipe: Recipe) -> Iterator[Iterator[Batch]]:
    """Yield each epoch's batches. With `steps`, there is one run of that many full batches."""
    count = len(job.labels)
    size = min(recipe.batch_size, count)
    for _ in range(1 if recipe.steps else recipe.epochs):
        wanted = recipe.steps * size if recipe.steps else count
        shuffles = [job.rng.permutation(count) for _ in range(-(-wanted // count))]
        order = _upload(np.concatenate(shuffles)[:wanted], job)
        yield _batches(job, order, batch_sizes(wanted, size), recipe.augment)


def _batches(job: Job, order: Tensor, sizes: list[int], augment: bool) -> Iterator[Batch]:
    step = max(1, job.examples.at_once // sizes[0])
    groups = [sizes[start : start + step] for start in range(0, len(sizes), step)]
    for group, positions in zip(groups, order.split(list(map(sum, groups))), strict=True):
        inputs = job.examples.take(positions)
        inputs = _cropped_and_flipped(inputs, job) if augment else inputs
        yield from zip(inputs.split(group), job.labels[positions].split(group), strict=True)


def batch_sizes(count: int, size: int) -> list[int]:
    full, rest = divmod(count, size)
    if rest == 1 and full:  # BatchNorm cannot train on one image, so it joins the batch before
        return [size] * (full - 1) + [size + 1]
    return [size] * full + [rest] * (rest > 0)


def log_class_shares(job: Job, classes: int) -> Tensor:
    """Added to the logits in the balanced loss, so that a client need not learn its own skew."""
    counts = torch.ones(classes, device=job.labels.device)
    counts.index_add_(0, job.labels, torch.ones_like(job.labels, dtype=counts.dtype))
    return (counts / counts.sum()).log()


def _cropped_and_flipped(images: Tensor, job: Job) -> Tensor:
    _, height, width, _ = images.shape
    order = torch.arange(len(images), device=images.device)
    lines = []
    for side in (height, width):
        reach = max(1, side // 8)
        shifts = job.rng.integers(-reach, reach + 1, (len(order), 1))
        lines.append((np.arange(side) + shifts).clip(0, side - 1))
    flipped = job.rng.random((len(order), 1)) < 0.5
    rows = _upload(lines[0], job)
    columns = _upload(np.where(flipped, lines[1][:, ::-1], lines[1]), job)
    return images[order[:, None, None], rows[:, :, None], columns[:, None, :]]


def _upload(values: NDArray[Any], job: Job) -> Tensor:
    return torch.from_numpy(values).to(job.labels.device)
