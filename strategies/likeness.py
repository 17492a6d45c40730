"""How alike a model finds the classes: how far training on one moves its logits on another."""

import numpy as np
from numpy.typing import NDArray

from strategies.arrays import Vector, Weights, flatten, unflatten
from strategies.context import StrategyContext
from strategies.vectors import norms

_WIDTH = 16_384
_SAMPLES = 20


class ClassMeans:
    """From logits for each example to tables of [class of the examples, logit]."""

    def __init__(self, labels: NDArray[np.int64]) -> None:
        # A class with no validation example has no row, so claims on it cannot be checked.
        self.classes, rows, counts = np.unique(labels, return_inverse=True, return_counts=True)
        self._averaging = (np.eye(len(counts)) / counts)[rows].T

    def __call__(self, logits: Vector) -> Vector:
        table = self._averaging @ logits
        return table - table.mean(axis=-1, keepdims=True)


def likeness(context: StrategyContext, model: Weights, probes: int, reach: float) -> Vector:
    """[class, class], for the classes that have validation examples."""
    rows = _gradients(context, model) if context.module else _probed(context, model, probes, reach)
    rows = np.nan_to_num(rows.astype(np.float64), posinf=0, neginf=0)
    return rows @ rows.T / (np.sum(rows**2) or 1)


def _gradients(context: StrategyContext, model: Weights) -> Vector:
    """Of one random mixture of the logits, as a mean over each class."""
    import torch

    from strategies.torch_context import is_large

    assert context.module and context.inputs
    rows, mixture = [], None
    with context.module(model) as module, torch.enable_grad():
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        at_once = 16 if is_large(module) else 256
        size = sum(parameter.numel() for parameter in parameters)
        signs = parameters[0].new_tensor(context.rng.integers(0, 2, size, np.int8)) * 2 - 1
        for label in np.unique(context.labels):
            members, total = np.flatnonzero(context.labels == label), torch.zeros_like(signs)
            for batch in np.array_split(members, -(-len(members) // at_once)):
                logits = module(context.inputs(batch))
                if mixture is None:
                    mixture = logits.new_tensor(context.rng.standard_normal(logits.shape[1]))
                    mixture -= mixture.mean()
                mean = (logits @ mixture).sum() / len(members)
                gradients = torch.autograd.grad(mean, parameters, materialize_grads=True)
                total += torch.cat([gradient.reshape(-1) for gradient in gradients])
            # Folded under random signs, which keeps inner products and bounds the memory.
            padded = torch.nn.functional.pad(total * signs, (0, -size % min(size, _WIDTH)))
            rows.append(padded.view(-1, min(size, _WIDTH)).sum(0))
    return torch.stack(rows).cpu().numpy()


def _probed(context: StrategyContext, model: Weights, probes: int, reach: float) -> Vector:
    """From the effects of random steps, where the context has only logits to offer."""
    means, names = ClassMeans(context.labels), context.parameters
    start, [known] = flatten(model, names), context.logits([model])
    tables = []
    for _ in range(probes * -(-_SAMPLES // len(means.classes))):  # each logit is one sample
        step = context.rng.standard_normal(len(start), dtype=np.float32)
        [moved] = context.logits([unflatten(start + step * (reach / norms(step)), model, names)])
        tables.append(means(moved - known))
    return np.hstack(tables)
