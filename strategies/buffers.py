"""Holds clients' buffers, such as BatchNorm statistics, to what the validation examples give."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from strategies.arrays import Vector, Weights, cast_like, weighted_mean
from strategies.cohort import Cohort
from strategies.comparison import PLAINLY, errors_of, lead
from strategies.context import StrategyContext
from strategies.pipeline import Bound
from strategies.vectors import clipping_factors, norms

_BATCH = 128
_REACH = 3.0
"""How far a buffer may lie from the trusted one, in multiples of that one's own size."""
_MOST_STEPS = 1e6


@dataclass(frozen=True)
class TrustedBuffers(Bound):
    """Clips each buffer to a ball around the validation examples' own, and takes their mean.

    Where the validation examples' own buffers give a plainly better model, they are used instead.
    """

    context: StrategyContext

    def bound(self, cohort: Cohort) -> Cohort:
        old = {k: values for k, values in cohort.model.items() if k not in cohort.parameters}
        sent = [update.weights for update in compress(cohort.updates, cohort.kept)]
        cohort, shares = replace(cohort, buffers=old), cohort.shares
        if all(np.array_equal(each[name], old[name]) for each in sent for name in old):
            return cohort

        model = cohort.moved_by(cohort.mean_change(shares), shares)
        trusted = old | measured_statistics(self.context, model)
        clipped = [{name: _bounded(each[name], trusted[name]) for name in old} for each in sent]
        mean = weighted_mean(clipped, shares[cohort.kept])
        own, theirs = (errors_of(self.context, model | buffers) for buffers in (trusted, mean))
        if lead(own, over=theirs) > PLAINLY:
            mean |= {name: values for name, values in trusted.items() if values.dtype.kind == "f"}
        return replace(cohort, buffers=cast_like(mean, old))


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
