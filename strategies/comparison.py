"""Whether the validation examples can tell that one model beats another."""

import numpy as np

from strategies.arrays import Weights
from strategies.context import StrategyContext
from strategies.logits import calibration_bias, cross_entropy, finite

_STANDARD_ERRORS = 3.0


def is_plainly_better(context: StrategyContext, model: Weights, *, than: Weights) -> bool:
    """By the loss on each example, once calibrated, so that class shares play no part."""
    labels, both = context.labels, finite(context.logits([model, than]))
    new, old = (cross_entropy(z + calibration_bias(z, labels), labels) for z in both)
    gain = old - new
    return bool(gain.mean() * np.sqrt(len(gain) - 1) > _STANDARD_ERRORS * gain.std())
