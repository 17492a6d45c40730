"""What a `Client` may ask about itself and the round."""

from collections.abc import Callable, Iterator
from functools import cached_property

import torch
from torch import Tensor, nn

from clients.tasks.base import Task
from clients.training.jobs import Batch, Job, Recipe, epochs
from clients.training.optimiser import adjust


class ClientContext:
    def __init__(
        self,
        job: Job,
        recipe: Recipe,
        task: Task,
        as_inputs: Callable[[Tensor], Tensor],
        received: Callable[[], nn.Module],
    ) -> None:
        self.client, self.round, self.classes = job.client, recipe.round, len(task.classes)
        self.settings, self.config = recipe, recipe.config
        self.labels, self.rng = job.labels, job.rng
        self._job, self._as_inputs, self._received = job, as_inputs, received
        self._task = task
        self._shift = task.balancing_shift(job.labels) if recipe.balanced_loss else 0.0

    @cached_property
    def inputs(self) -> Tensor:
        """All of this client's inputs, as the model takes them."""
        return self._as_inputs(torch.cat(list(self._job.examples.pieces())))

    @cached_property
    def global_model(self) -> nn.Module:
        """The model as it was received, frozen and in evaluation mode."""
        return self._received().eval().requires_grad_(False)

    def batches(self) -> Iterator[Batch]:
        """Yield shuffled inputs and labels, for all of the round's epochs or steps."""
        for batches in epochs(self._job, self.settings):
            for inputs, labels in batches:
                yield self._as_inputs(inputs), labels

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Return the task's mean loss, balanced if `training.balanced_loss` is set."""
        return self._task.loss(outputs + self._shift, labels)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.labels.device.type, torch.bfloat16, enabled=self.settings.bf16)

    def adjust_gradients(self, model: nn.Module) -> None:
        """Add FedProx's term and clip, where the settings ask for either."""
        if not (self.settings.proximal_mu or self.settings.clip_norm):
            return
        # Only FedProx reads the received weights, so clipping alone need not copy the model.
        anchor = self.global_model if self.settings.proximal_mu else model
        gradients, now, received = [], [], []
        for parameter, start in zip(model.parameters(), anchor.parameters(), strict=True):
            if parameter.grad is not None:
                gradients.append(parameter.grad[None])
                now.append(parameter)
                received.append(start)
        adjust(gradients, now, received, self.settings)
