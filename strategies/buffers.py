"""Holds clients' buffers, such as BatchNorm statistics, to what the validation examples give."""

from collections.abc import Sequence

import numpy as np

from strategies.arrays import Vector, Weights, weighted_mean
from strategies.comparison import is_plainly_better
from strategies.context import StrategyContext
from strategies.vectors import clipping_factors, norms

_BATCH = 128
_REACH = 3.0
"""How far a buffer may lie from the trusted one, in multiples of that one's own size."""
_MOST_STEPS = 1e6


def checked_buffers(
    context: StrategyContext, model: Weights, sent: Sequence[Weights], shares: Vector
) -> Weights:
    """The mean of the bounded buffers, unless the trusted ones do plainly better.

    `model` has the round's new parameters, and the last round's buffers.
    """
    old = {name: values for name, values in model.items() if name not in context.parameters}
    if all(np.array_equal(each[name], old[name]) for each in sent for name in old):
        return {}
    trusted = old | measured_statistics(context, model)
    mean = weighted_mean(
        [{name: _bounded(each[name], trusted[name]) for name in old} for each in sent], shares
    )
    if is_plainly_better(context, model | trusted, than=model | mean):
        return mean | {name: values for name, values in trusted.items() if values.dtype.kind == "f"}
    return mean


def _bounded(values: Vector, trusted: Vector) -> Vector:
    anchor = trusted.astype(np.float64).ravel()
    step = values.ravel() - anchor
    is_counter = trusted.dtype.kind != "f"
    radius = _MOST_STEPS if is_counter else _REACH * (norms(anchor) + np.sqrt(len(anchor)))
    return (anchor + clipping_factors(norms(step[None]), radius) * step).reshape(trusted.shape)


def running_statistics(model: Weights) -> list[str]:
    return [name for name in model if name.endswith((".running_mean", ".running_var"))]


def measured_statistics(context: StrategyContext, model: Weights) -> Weights:
    """The statistics of the validation examples, in each layer that keeps running ones."""
    count, names = len(context.labels), running_statistics(model)
    if not (names and context.can_run_model):
        return {}
    assert context.module and context.inputs
    import torch

    with context.module(model) as module, torch.no_grad():
        layers = {module.get_submodule(name.rpartition(".")[0]) for name in names}
        momenta = {layer: vars(layer).get("momentum") for layer in layers}
        batches = np.array_split(context.rng.permutation(count), -(-count // _BATCH))
        try:
            for seen, batch in enumerate(batches):
                for layer in layers:
                    vars(layer).update(training=True, momentum=1 / (seen + 1))
                module(context.inputs(batch))
        finally:
            for layer, momentum in momenta.items():
                vars(layer).update(training=False, momentum=momentum)
        state = module.state_dict()
        measured = {name: state[name].cpu().numpy().copy() for name in names}
    return {name: values for name, values in measured.items() if np.isfinite(values).all()}
