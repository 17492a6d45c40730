"""How much each kept sender counts. These stages drop nobody."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from strategies.arrays import Vector, normalised, unflatten
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from strategies.evidence import NUDGE, evidence_on
from strategies.logits import finite, log_softmax
from strategies.pipeline import Bound

_FULL_EFFECT = 0.5
"""An update counts fully once its effect is this share of the trusted step's."""
_LOOK_AHEAD = 0.5
"""The mean is judged halfway. Even an honest one overshoots, and judging it at its end would
favour whoever sends least."""
_MOST_EXAMPLES = 300
"""The weights are fitted on at most this many. With more, they would chase each round's gain."""
_MEMORY = 0.7
"""The share of a sender's log weight that carries over to its next round."""


@dataclass(frozen=True)
class WeighByEffect(Bound):
    """Multiplies each weight by min(1, |effect of d| / (0.5 * |effect of the trusted step|)).

    A sender with little to teach thus weighs little, and cannot water down the others' mean.
    """

    context: StrategyContext

    def bound(self, cohort: Cohort) -> Cohort:
        sizes = evidence_on(cohort, self.context).relative_sizes
        return cohort.trusting(np.clip(sizes / _FULL_EFFECT, 1e-6, 1))


@dataclass(frozen=True)
class WeighByHarm(Bound):
    """Lowers the weights of the senders that make the mean worse on the validation examples.

    It works where the mean lands, so an update cannot look one way nearby and act another there.
    """

    context: StrategyContext
    log_weights: dict[int, float]

    def bound(self, cohort: Cohort) -> Cohort:
        kept = np.flatnonzero(cohort.kept).tolist()
        if len(kept) < 2:
            return cohort
        senders = [update.sender for update in cohort.updates]
        logs = _MEMORY * np.array([self.log_weights.get(sender, 0.0) for sender in senders])
        shares = normalised(cohort.shares * np.exp(logs))

        mean = cohort.mean_change(shares)
        model = cohort.moved_by(_LOOK_AHEAD * mean, shares)
        nudged = []
        for n in kept:
            change = _LOOK_AHEAD * (mean + NUDGE * (cohort.bounded_change(n) - mean))
            nudged.append(unflatten(cohort.start + change, model, cohort.parameters))
        rows = self.context.sample(_MOST_EXAMPLES)
        logits = finite(self.context.logits([model, *nudged], rows)).astype(np.float64)
        effects = (logits[1:] - logits[0]) / NUDGE
        effects -= np.tensordot(shares[kept], effects, axes=1)

        labels = self.context.labels[rows]
        logs[kept] = fit_log_weights(logits[0], effects, labels, cohort.shares[kept], logs[kept])
        self.log_weights.update({senders[n]: float(logs[n]) for n in kept})
        return cohort.trusting(np.exp(logs))


def fit_log_weights(
    logits: Vector, effects: Vector, labels: NDArray[np.int64], shares: Vector, prior: Vector
) -> Vector:
    """Return the a <= 0 that minimises, with weights w in proportion to shares * exp(a):

        cross-entropy(exp(s) * (logits + sum(w_i * effects_i)) + b)
        + (|a - prior|^2 + |b|^2 + s^2) / 2

    The loss is summed over the examples, so a few of them can move the weights only a little.
    The bias b and the sharpening s >= 0 are fitted too. Neither a sender's class shares nor an
    echo of the model can then earn anything.
    """
    from scipy.optimize import minimize  # late, since it is slow to import

    count, classes = len(shares), logits.shape[1]
    truth, flat = np.eye(classes)[labels], effects.reshape(count, -1)
    start = np.concatenate([prior, np.zeros(classes + 1)])

    def objective(values: Vector) -> tuple[float, Vector]:
        logs, bias, sharpening = values[:count], values[count:-1], np.exp(values[-1])
        weights = normalised(shares * np.exp(logs - logs.max()))
        mixed = sharpening * (logits + (weights @ flat).reshape(logits.shape))
        log_chances = log_softmax(mixed + bias)
        loss = -np.sum(truth * log_chances) + np.sum((values - start) ** 2) / 2

        residuals = np.exp(log_chances) - truth
        slopes = sharpening * (flat @ residuals.ravel())
        by_logs, by_bias = weights * (slopes - weights @ slopes), residuals.sum(axis=0)
        gradient = np.concatenate([by_logs, by_bias, [np.sum(residuals * mixed)]])
        return loss, gradient + values - start

    # The outer limits only keep the exponentials finite.
    limits = [(-20, 0)] * count + [(None, None)] * classes + [(0, 10)]
    found = minimize(objective, start, jac=True, bounds=limits, options={"maxiter": 30}).x[:count]
    return found if np.isfinite(found).all() else prior
