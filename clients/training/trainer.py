"""One model on one device, kept between rounds, that trains and scores any weights."""

from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from clients.data.examples import Shape
from clients.memory import is_out_of_memory
from clients.training.jobs import Job, Path, Recipe, Trained, Weights
from clients.training.plain import PlainPath, weights_of
from clients.training.stacked import StackedPath


class Trainer:
    def __init__(
        self,
        model: nn.Module,
        shape: Shape,
        classes: int,
        device: torch.device,
        *,
        batch_size: int,
        stacked: bool = True,
        frozen: Collection[str] = (),
    ) -> None:
        self.device, self.classes, self.batch_size = device, classes, batch_size
        self.shape = shape
        self.initial_weights = weights_of(model, model.state_dict().keys() - frozen)
        named = model.to(device).named_parameters(remove_duplicate=False)
        self.parameters = [name for name, parameter in named if parameter.requires_grad]
        tuned = StackedPath.of(model, shape, batch_size) if stacked else None
        self.path: Path = tuned or PlainPath(model, classes)

    def place(self, values: NDArray[np.generic]) -> Tensor:
        """Make an array resident on the device. On a CPU this copies nothing."""
        return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(self.device)

    def gpu_bytes(self, clients: int) -> int:
        """An estimate of what training takes there: weights, their gradients and activations."""
        sizes: list[int] = []

        def note(tensor: Tensor) -> Tensor:
            sizes.append(0 if tensor.is_leaf else tensor.nbytes)
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            self.path.model.eval()(torch.zeros(2, *self.shape, device=self.device))
        weights = sum(values.nbytes for values in self.initial_weights.values())
        # Twice over for the backward pass. A stack also holds each convolution's patches.
        each = 5 * weights + 2 * max(self.batch_size, 32) * sum(sizes) // 2
        return each * (4 * min(clients, 100) if isinstance(self.path, StackedPath) else 1)

    def train(
        self, weights: Weights, jobs: Sequence[Job], recipe: Recipe
    ) -> Iterator[tuple[int, Trained | Exception]]:
        """Yield each job's position, and its result or the exception that stopped it."""
        order = sorted(range(len(jobs)), key=lambda position: -len(jobs[position].labels))
        built_in = [position for position in order if not jobs[position].method]
        stacks = np.array_split(built_in, -(-len(built_in) // self.path.stack_size) or 1)
        alone = [[position] for position in order if jobs[position].method]
        for stack in filter(None, [*(stack.tolist() for stack in stacks), *alone]):
            results = self._train_stack(weights, [jobs[position] for position in stack], recipe)
            yield from zip(stack, results, strict=True)

    @cached_property
    def _path_for_own_clients(self) -> Path:
        return PlainPath(deepcopy(self.path.model), self.classes, channels_last=False)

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
        # One client's failure must not cost its neighbours their round.
        for job, state in zip(jobs, states, strict=True):
            job.rng.bit_generator.state = state
        return [self._train_stack(weights, [job], recipe)[0] for job in jobs]

    def logits(self, models: Sequence[Weights], inputs: Tensor) -> NDArray[np.float32]:
        """[model, example, class]"""
        return self.path.logits(models, inputs).float().cpu().numpy()
