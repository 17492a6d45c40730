"""The fast path: many clients of a small sequential model, trained and scored as one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest

import numpy as np
import torch
from torch import Tensor, nn

from clients.data.examples import Shape
from clients.tasks.base import Task
from clients.training.jobs import Batch, Job, Recipe, Trained, Weights, epochs, normalise
from clients.training.layers import StackedLayer, State, is_customised, stacked_form
from clients.training.optimiser import Optimiser, adjust

# On a CPU, stacking pays while a model's overhead outweighs its arithmetic and fits the cache.
_CPU_WIDEST = 40_000
"""The most values that one layer may hold for one example."""
_CPU_MOST_PARAMETERS = 500_000
_CPU_BUDGET = 2_000_000
"""The most values that one layer may hold for a whole stack."""
_GPU_FACTOR = 64
"""On a GPU, these three limits are this many times larger."""


@dataclass(frozen=True)
class _Stage:
    layer: nn.Module
    run: StackedLayer
    names: dict[str, str]
    """Maps the layer's own name for each of its tensors to the name in the whole model."""


class StackedPath:
    def __init__(
        self,
        model: nn.Module,
        stages: list[_Stage],
        task: Task,
        examples_at_once: int,
        batch: int,
    ) -> None:
        self.model, self.stages, self.task = model, stages, task
        self.device = next(model.parameters()).device
        self.parameters = [name for name, _ in model.named_parameters()]
        self.examples_at_once = examples_at_once
        self.stack_size = min(max(1, examples_at_once // batch), 100)

    @classmethod
    def of(
        cls, model: nn.Module, shape: Shape, task: Task, batch_size: int
    ) -> "StackedPath | None":
        """Return the stacked path for `model`, or None if stacking it is unsafe or slower."""
        parameters = [parameter for _, parameter in model.named_parameters(remove_duplicate=False)]
        shares_weights = len(set(parameters)) < len(parameters)
        frozen = not all(parameter.requires_grad for parameter in parameters)
        if type(model) is not nn.Sequential or shares_weights or frozen or is_customised(model):
            return None
        device = parameters[0].device
        # MPS gets the gradient of a gather wrong, and no stage would hold a container's parameters.
        if device.type == "mps" or model._parameters:
            return None
        x, stages = torch.zeros(2, *shape, device=device), []
        widest = x[0].numel()
        for prefix, layer in _layers(model.eval()):
            run = stacked_form(layer, x)
            if run is None:
                return None
            stages.append(_Stage(layer, run, {k: f"{prefix}.{k}" for k in layer.state_dict()}))
            with torch.no_grad():
                x = layer(x)
            widest = max(widest, x[0].numel(), getattr(layer, "working_size", 0))
            if type(layer) is nn.Conv2d:  # it holds one patch of inputs for each output pixel
                widest = max(widest, layer.weight[0].numel() * x[0, 0].numel())
        room = 1 if device.type == "cpu" else _GPU_FACTOR
        size = sum(parameter.numel() for parameter in parameters)
        if widest > _CPU_WIDEST * room or size > _CPU_MOST_PARAMETERS * room:
            return None
        return cls(model, stages, task, _CPU_BUDGET * room // widest, batch_size)

    def train(self, weights: Weights, jobs: Sequence[Job], recipe: Recipe) -> list[Trained]:
        """Train all the jobs together. This is fastest when they are sorted by size."""
        state = self._stack([weights] * len(jobs))
        start = [state[name][0].clone() for name in self.parameters] if recipe.proximal_mu else []
        optimiser = Optimiser([state[name] for name in self.parameters], recipe)
        if recipe.balanced_loss:
            shifts = torch.stack([self.task.balancing_shift(job.labels) for job in jobs])[..., None]
        totals, counts = torch.zeros(len(jobs), device=self.device), np.zeros(len(jobs))
        self.model.train()
        for rows, inputs, labels in _steps(jobs, recipe):
            active = {name: tensor[rows] for name, tensor in state.items()}
            parameters = [active[name].requires_grad_() for name in self.parameters]
            with torch.autocast(self.device.type, torch.bfloat16, enabled=recipe.bf16):
                logits = self._forward(active, inputs)
                if recipe.balanced_loss:
                    logits = logits + shifts[rows]
                losses = self.task.loss(logits, labels, reduction="none").sum(1)
            loss = losses.sum() / labels.shape[1]
            gradients = [each.contiguous() for each in torch.autograd.grad(loss, parameters)]
            adjust(gradients, parameters, start, recipe)
            optimiser.step(gradients, rows)
            totals[rows] += losses.detach()
            counts[rows] += labels.shape[1]
        arrays = {name: tensor.cpu().numpy() for name, tensor in state.items()}
        results = []
        for row, mean_loss in enumerate((totals.cpu().numpy() / counts).tolist()):
            trained = {name: values[row, ...] for name, values in arrays.items()}
            results.append(Trained(trained, {"train_loss": mean_loss}))
        return results

    @torch.no_grad()
    def logits(self, models: Sequence[Weights], inputs: Tensor) -> Tensor:
        self.model.eval()
        outputs = []
        at_once = max(1, self.examples_at_once // 64)  # leaves room for 64 examples of each model
        for start in range(0, len(models), at_once):
            stack = models[start : start + at_once]
            state = self._stack(stack)
            batches = inputs.split(min(256, self.examples_at_once // len(stack)))
            outputs.append(torch.cat([self._forward(state, batch[None]) for batch in batches], 2))
        return torch.cat(outputs).mT

    def _forward(self, state: State, inputs: Tensor) -> Tensor:
        is_images = inputs.dtype == torch.uint8
        x = inputs.permute(0, 4, 2, 3, 1) if is_images else inputs.movedim(1, -1)
        x = x.to(torch.float32, memory_format=torch.contiguous_format).contiguous()
        if is_images:
            x = normalise(x)
        for stage in self.stages:
            x = stage.run(stage.layer, x, {own: state[name] for own, name in stage.names.items()})
        return x

    def _stack(self, models: Sequence[Weights]) -> State:
        return {
            name: torch.from_numpy(np.stack([model[name] for model in models])).to(like)
            for name, like in self.model.state_dict().items()
        }


def _layers(model: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    for name, layer in model._modules.items():
        if type(layer) is nn.Sequential and not (is_customised(layer) or layer._parameters):
            yield from _layers(layer, f"{prefix}{name}.")
        elif layer is not None:
            yield prefix + name, layer


def _steps(jobs: Sequence[Job], recipe: Recipe) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield the rows of neighbouring jobs whose next batches are equally large, with the batches.

    Nothing is padded or masked. A job whose epoch has ended waits for the others.
    """
    for epoch in zip(*(epochs(job, recipe) for job in jobs), strict=True):
        for step in zip_longest(*epoch):
            start = 0
            for size, neighbours in groupby(step, key=lambda batch: len(batch[1]) if batch else 0):
                batches: list[Batch] = list(neighbours)
                if size:
                    inputs, labels = map(torch.stack, zip(*batches, strict=True))
                    yield slice(start, start + len(batches)), inputs, labels
                start += len(batches)
