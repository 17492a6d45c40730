"""What the validation examples show of each update, beside a step that the server took itself."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from strategies.arrays import Vector, Weights, flatten, unflatten
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from strategies.logits import centred, finite

NUDGE = 0.1
"""Effects are read at this share of an update, where they are nearly linear."""
_MOST_TRUSTED = 1000
"""The trusted step trains on at most this many examples, which only bounds its cost."""


@dataclass(frozen=True)
class Evidence:
    logits: Vector
    """The model's own, as [example, class]."""
    effects: Vector
    """How each bounded update changes them, as [update, example, class]."""
    trusted_effect: Vector

    @cached_property
    def relative_sizes(self) -> Vector:
        """|effect of each update| / |effect of the trusted step|, leaving out shifts of a class.

        If the trusted step has no effect, there is nothing to measure by, and all are infinite.
        """
        sizes = np.linalg.norm(centred(self.effects), axis=(1, 2))
        trusted = np.linalg.norm(centred(self.trusted_effect))
        return sizes / trusted if trusted else np.full(len(sizes), np.inf)


def trusted_step(cohort: Cohort, context: StrategyContext) -> Vector:
    """The change to the parameters from one epoch of training on the validation examples."""
    return cohort.once(_train, cohort, context)


def evidence_on(cohort: Cohort, context: StrategyContext) -> Evidence:
    return cohort.once(_gather, cohort, context)


def _train(cohort: Cohort, context: StrategyContext) -> Vector:
    trained = context.train(cohort.model, epochs=1, rows=context.sample(_MOST_TRUSTED))
    step = flatten(trained, cohort.parameters) - cohort.start
    return step if np.isfinite(step).all() else np.zeros_like(step)


def _gather(cohort: Cohort, context: StrategyContext) -> Evidence:
    def nudged(change: Vector) -> Weights:
        return unflatten(cohort.start + NUDGE * change, cohort.model, cohort.parameters)

    models = [nudged(cohort.bounded_change(n)) for n in range(len(cohort.updates))]
    logits = finite(context.logits([cohort.model, nudged(trusted_step(cohort, context)), *models]))
    effects = (logits[1:] - logits[0]).astype(np.float64) / NUDGE
    return Evidence(logits[0].astype(np.float64), effects[1:], trusted_effect=effects[0])
