"""Fused SGD, Adam and AdamW steps, for one model or for rows of a stack of models.

PyTorch's optimiser classes would cost every worker seconds of imports, and cannot step some rows.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from clients.training.jobs import Recipe


def adjust(
    gradients: Sequence[Tensor], now: Sequence[Tensor], start: Sequence[Tensor], recipe: Recipe
) -> None:
    """Add FedProx's term, then clip. Each gradient has a leading axis for the model."""
    if recipe.proximal_mu:
        for gradient, parameter, received in zip(gradients, now, start, strict=True):
            gradient.add_(parameter.detach() - received, alpha=recipe.proximal_mu)
    if recipe.clip_norm:
        squares = [gradient.square().reshape(len(gradient), -1).sum(1) for gradient in gradients]
        factors = (recipe.clip_norm / (torch.stack(squares).sum(0).sqrt() + 1e-6)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(factors.view(-1, *[1] * (gradient.ndim - 1)))


class Optimiser:
    def __init__(self, parameters: Sequence[Tensor], recipe: Recipe) -> None:
        self.recipe = recipe
        self.attached = parameters  # autograd writes their gradients; steps use detached views
        self.parameters = [parameter.detach() for parameter in parameters]
        is_adam = recipe.optimizer != "sgd"
        self.means = self._zeros() if is_adam or recipe.momentum else []
        self.squares = self._zeros() if is_adam else []
        self.adam_steps: dict[int | None, list[Tensor]] = {}

    def zero_grad(self) -> None:
        for parameter in self.attached:
            parameter.grad = None

    def step(self, gradients: Sequence[Tensor] = (), rows: slice | None = None) -> None:
        """Step the given `rows` of a stack, or else the one model.

        Each gradient must have its parameter's memory layout, which fused kernels assume.
        """
        if not gradients:
            gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.attached]
        recipe, parameters = self.recipe, _rows(self.parameters, rows)
        if recipe.optimizer == "sgd":
            sgd(
                parameters,
                list(gradients),
                [*_rows(self.means, rows)],
                fused=True,
                lr=recipe.lr,
                momentum=recipe.momentum,
                weight_decay=recipe.weight_decay,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )
        elif rows is None:
            self._adam(list(gradients), None)
        else:  # each client has taken its own number of steps
            for offset, row in enumerate(range(rows.start, rows.stop)):
                self._adam(_rows(gradients, offset), row)

    def _adam(self, gradients: list[Tensor], row: int | None) -> None:
        if row not in self.adam_steps:
            self.adam_steps[row] = [p.new_zeros(()) for p in self.parameters]
        (adam if self.recipe.optimizer == "adam" else adamw)(
            _rows(self.parameters, row),
            gradients,
            _rows(self.means, row),
            _rows(self.squares, row),
            [],  # only AMSGrad uses these
            self.adam_steps[row],
            fused=True,
            lr=self.recipe.lr,
            weight_decay=self.recipe.weight_decay,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def _zeros(self) -> list[Tensor]:
        return [torch.zeros_like(parameter) for parameter in self.parameters]


def _rows(tensors: Sequence[Tensor], rows: slice | int | None) -> list[Tensor]:
    return list(tensors) if rows is None else [tensor[rows] for tensor in tensors]
