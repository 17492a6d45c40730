"""An adaptive attack on any audit that judges an update by a short step along it."""

import math

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from clients.attacks.base import Attack, Scene, Vector, length
from clients.attacks.layers import Shapes, arrays_in, output_position
from clients.errors import DataError

_GROWTH = 1.5
"""The features must grow faster than the output weights shrink, for the logits to grow at first."""
_SQUARED_LENGTH = 0.98
"""That of each forged update over the model's, to pass a bound at the model's own length."""


class Somersault(Attack):
    """Lengthens the model for `prepare` rounds, reverses its logits in one, and then is honest.

    Ballast lengthens it: one number added to every output weight, which softmax cannot see. While
    it prepares, it also adds `cover` times the output weights, to look like a good update.

    A share t of the strike multiplies the logits by about (1 + 1.5 k t) * (1 - k t). That is above
    1 for the small t that an audit tries, and negative where the attackers' share exceeds 1 / k.
    A model with no hidden layer has only the second factor, so there the strike has no disguise.
    """

    def __init__(
        self, *, prepare: NonNegativeInt = 4, k: PositiveFloat = 4.0, cover: NonNegativeFloat = 0.3
    ) -> None:
        self.prepare, self.k, self.cover = prepare, k, cover
        self.rounds_done = 0

    def check(self, model: dict[str, Vector]) -> None:
        shapes = [values.shape for values in model.values()]
        if shapes[output_position(shapes, "somersault")][0] < 2:
            raise DataError("somersault needs a model with an output for each class")

    def forge(self, update: Vector, scene: Scene) -> Vector:
        self.rounds_done += 1
        if self.rounds_done > self.prepare + 1:
            return update
        output, forged = output_position(scene.shapes, "somersault"), np.zeros_like(scene.model)
        weights, changes = arrays_in(scene.model, scene.shapes), arrays_in(forged, scene.shapes)
        seen_by_softmax = weights[output] - weights[output].mean(axis=0)
        if self.rounds_done <= self.prepare:
            changes[output] += self.cover * seen_by_softmax
        else:
            changes[output] -= self.k * seen_by_softmax
            for position in _feature_gains(scene.shapes[:output]):
                changes[position] += _GROWTH * self.k * weights[position]
        # The ballast is orthogonal to the rest, so their squared lengths add up.
        spare = _SQUARED_LENGTH * length(scene.model) ** 2 - length(forged) ** 2
        changes[output] += math.sqrt(max(0.0, spare) / changes[output].size)
        return forged


def _feature_gains(hidden: Shapes) -> list[int]:
    """Return the arrays that, all multiplied by one number, multiply a ReLU network's features.

    They are one layer's weights and every bias from there on. That layer is the first, unless a
    normalisation would undo it. Then it is the last normalisation, known by its two equal vectors.
    """
    if not hidden:
        return []
    vectors = [position for position, shape in enumerate(hidden) if len(shape) == 1]
    normalisations = [n for n in vectors if n + 1 in vectors and hidden[n] == hidden[n + 1]]
    first = max(normalisations, default=0)
    return [first, *(position for position in vectors if position > first)]
