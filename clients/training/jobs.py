"""What one client trains on and how. Both paths draw their batches here, and so agree."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Weights = dict[str, NDArray[Any]]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    lr: float
    batch_size: int
    epochs: int = 1
    steps: int | None = None
    optimizer: Literal["sgd", "adam"] = "sgd"
    momentum: float = 0.0
    weight_decay: float = 0.0
    proximal_mu: float = 0.0
    augment: bool = False
    balanced_loss: bool = False
    bf16: bool = False


@dataclass(frozen=True)
class Job:
    """One client's images, as bytes on the training device, and its randomness for a round."""

    images: Tensor
    labels: Tensor
    rng: np.random.Generator


Batch = tuple[Tensor, Tensor]


def normalise(images: Tensor) -> Tensor:
    """Map pixel values to [-2, 2], in place. Constants, so that no site needs another's data."""
    return images.mul_(4 / 255).sub_(2)


def epochs(job: Job, recipe: Recipe) -> Iterator[list[Batch]]:
    """Yield each epoch's batches. With `steps`, there is one run of that many full batches."""
    count = len(job.labels)
    size = min(recipe.batch_size, count)
    for _ in range(1 if recipe.steps else recipe.epochs):
        wanted = recipe.steps * size if recipe.steps else count
        shuffles = [job.rng.permutation(count) for _ in range(-(-wanted // count))]
        order = _upload(np.concatenate(shuffles)[:wanted], job)
        if recipe.augment:
            images = _cropped_and_flipped(job, order)
        else:
            images = job.images.index_select(0, order)
        sizes = batch_sizes(wanted, size)
        yield list(zip(images.split(sizes), job.labels[order].split(sizes), strict=True))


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


def _cropped_and_flipped(job: Job, order: Tensor) -> Tensor:
    _, height, width, _ = job.images.shape
    lines = []
    for side in (height, width):
        reach = max(1, side // 8)
        shifts = job.rng.integers(-reach, reach + 1, (len(order), 1))
        lines.append((np.arange(side) + shifts).clip(0, side - 1))
    flipped = job.rng.random((len(order), 1)) < 0.5
    rows = _upload(lines[0], job)
    columns = _upload(np.where(flipped, lines[1][:, ::-1], lines[1]), job)
    return job.images[order[:, None, None], rows[:, :, None], columns[:, None, :]]


def _upload(values: NDArray[Any], job: Job) -> Tensor:
    return torch.from_numpy(values).to(job.images.device)
