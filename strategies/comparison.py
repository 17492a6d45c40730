"""Whether the validation examples can tell that one model beats another."""

import numpy as np
from numpy.typing import NDArray

from strategies.arrays import Vector, Weights
from strategies.context import StrategyContext
from strategies.logits import calibration_bias, finite, softmax

PLAINLY = 3.0
"""A lead of this many standard errors arises by chance about once in 700 comparisons."""
_TEMPERATURES = 2.0 ** np.arange(-4, 3, 0.5)
"""Those that are tried, in standard deviations of the logits."""


def calibrated(logits: Vector, labels: NDArray[np.int64]) -> Vector:
    logits = finite(logits)
    return logits + calibration_bias(logits, labels)


def errors(logits: Vector, labels: NDArray[np.int64]) -> Vector:
    """Half the Brier score on each example, from 0 to 1, at the temperature that suits best.

    It follows accuracy, with less noise, and a model gains nothing by being sure or unsure.
    """
    logits = logits.astype(np.float64) - logits.mean(axis=1, keepdims=True)
    logits /= logits.std() or 1
    rows = np.arange(len(labels))

    def at(temperature: float) -> Vector:
        chances = softmax(logits / temperature)
        return (np.sum(chances**2, axis=1) + 1) / 2 - chances[rows, labels]

    return min(map(at, _TEMPERATURES), key=np.sum)


def errors_of(context: StrategyContext, model: Weights) -> Vector:
    return errors(calibrated(context.logits([model])[0], context.labels), context.labels)


def lead(of: Vector, over: Vector) -> float:
    """sum(g) / sqrt(sum(g^2) + 1), for the gain g in error on each example.

    This is McNemar's statistic, in standard errors. The 1 keeps a few examples from deciding.
    """
    gains = over - of
    return float(gains.sum() / np.sqrt(gains @ gains + 1))
