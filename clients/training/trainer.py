"""One model on one device, kept between rounds, that trains and scores any weights."""

import math
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from clients.data.examples import Examples, Shape
from clients.memory import is_out_of_memory
from clients.tasks.base import Task
from clients.training.devices import differentiable_rnns
from clients.training.jobs import Job, Path, Placed, Recipe, Trained, Weights
from clients.training.plain import PlainPath, as_inputs, load_weights, seeded, weights_of
from clients.training.stacked import StackedPath


def stacks_of(sizes: Sequence[int], stack_size: int) -> list[list[int]]:
    """Group the positions into even stacks, largest first, so that equal batches are neighbours."""
    if not sizes:
        return []
    order = sorted(range(len(sizes)), key=lambda position: -sizes[position])
    return [stack.tolist() for stack in np.array_split(order, math.ceil(len(order) / stack_size))]


class Trainer:
    def __init__(
        self,
        model: nn.Module,
        shape: Shape,
        task: Task,
        device: torch.device,
        *,
        batch_size: int,
        stacked: bool = True,
        frozen: Collection[str] = (),
    ) -> None:
        self.device, self.task, self.batch_size = device, task, batch_size
        self.shape = shape
        self.initial_weights = weights_of(model, model.state_dict().keys() - frozen)
        named = model.to(device).named_parameters(remove_duplicate=False)
        self.parameters = [name for name, parameter in named if parameter.requires_grad]
        fast_path = StackedPath.of(model, shape, task, batch_size) if stacked else None
        self.path: Path = fast_path or PlainPath(model, task)

    def place(self, examples: Examples) -> Placed:
        """Put the examples on the device. On a CPU this copies nothing."""
        on_cpu = self.device.type == "cpu"
        stored = examples.stored if on_cpu else examples.inputs
        rows = torch.tensor(examples.rows) if on_cpu and examples.rows is not None else None
        # Ray's object store lends its arrays read-only, and nothing here writes to them.
        with warnings.catch_warnings(action="ignore"):
            inputs = torch.from_numpy(np.ascontiguousarray(stored)).to(self.device)
        return Placed(inputs, torch.tensor(examples.labels, device=self.device), rows)

    def gpu_bytes(self, clients: int) -> int:
        """Estimate the GPU memory that training takes, for weights, gradients and activations."""
        sizes: list[int] = []

        def note(tensor: Tensor) -> Tensor:
            sizes.append(0 if tensor.is_leaf else tensor.nbytes)
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            self.path.model.eval()(torch.zeros(2, *self.shape, device=self.device))
        weights = sum(values.nbytes for values in self.initial_weights.values())
        activations = max(self.batch_size, 32) * sum(sizes) // 2  # the probe had two examples
        # The backward pass doubles the activations. A stack also holds each convolution's patches.
        per_client = 5 * weights + 2 * activations
        if isinstance(self.path, StackedPath):
            return 4 * min(clients, 100) * per_client
        return per_client

    def train(
        self, weights: Weights, jobs: Sequence[Job], recipe: Recipe
    ) -> Iterator[tuple[int, Trained | Exception]]:
        """Yield each job's position, and its result or the exception that stopped it."""
        stacks = []
        for stack in stacks_of([len(job.labels) for job in jobs], self.path.stack_size):
            if built_in := [position for position in stack if not jobs[position].method]:
                stacks.append(built_in)
        # A user's own client cannot be stacked, and trains alone.
        stacks += [[position] for position, job in enumerate(jobs) if job.method]
        for stack in stacks:
            results = self._train_stack(weights, [jobs[position] for position in stack], recipe)
            yield from zip(stack, results, strict=True)

    @cached_property
    def _path_for_own_clients(self) -> Path:
        return PlainPath(deepcopy(self.path.model), self.task, channels_last=False)

    def _train_stack(
        self, weights: Weights, jobs: Sequence[Job], recipe: Recipe
    ) -> Sequence[Trained | Exception]:
        path = self._path_for_own_clients if jobs[0].method else self.path
        states = [job.rng.bit_generator.state for job in jobs]
        try:
            return path.train(weights, jobs, recipe)
        except Exception as error:
            if is_out_of_memory(error):  # the machine's failure, and not the client's
                raise
            if len(jobs) == 1:
                return [error]
        # Train each job again alone, so that one client's failure does not stop its neighbours.
        for job, state in zip(jobs, states, strict=True):
            job.rng.bit_generator.state = state
        return [self._train_stack(weights, [job], recipe)[0] for job in jobs]

    @contextmanager
    def lend(self, weights: Weights) -> Iterator[nn.Module]:
        """Yield the model with these weights, in evaluation mode and ready for backward passes."""
        model = load_weights(self.path.model, weights).eval()
        if isinstance(self.path, PlainPath):
            # What a model caches in its first pass must not hold on to one batch's graph.
            with seeded(0), torch.no_grad():
                model(torch.zeros(2, *self.shape, device=self.device))
        with seeded(0), differentiable_rnns(model):
            yield model

    def inputs(self, examples: Placed, rows: NDArray[np.int64]) -> Tensor:
        return as_inputs(examples.take(torch.tensor(rows, device=self.device)))

    def logits(self, models: Sequence[Weights], examples: Placed) -> NDArray[np.float32]:
        """Return the logits as [model, example, class]."""
        pieces = [self.path.logits(models, piece) for piece in examples.pieces()]
        return torch.cat(pieces, dim=1).float().cpu().numpy()
