"""An adaptive attack on any audit that checks only the classes which a client claims."""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat

from clients.attacks.base import Attack, Scene, Vector


@dataclass(frozen=True, kw_only=True)
class BlindSpot(Attack):
    """Trains honestly, then turns the output weights of the classes that it lacks against them.

    The logits of its own classes stay exactly the honest ones. The damage is sized so that the
    whole update is `budget` times the honest one, which at 2 is about the audit's bound.
    """

    budget: PositiveFloat = 2.0

    def forge(self, update: Vector, scene: Scene) -> Vector:
        matrices = [position for position, shape in enumerate(scene.shapes) if len(shape) == 2]
        if not matrices:
            raise ValueError("blind-spot needs a model that ends in a linear layer")
        start = sum(map(math.prod, scene.shapes[: matrices[-1]]))
        shape = scene.shapes[matrices[-1]]
        output = slice(start, start + math.prod(shape))
        reversed_weights = -scene.model[output].reshape(shape)
        reversed_weights[np.unique(scene.labels)] = 0
        damage = np.zeros_like(update)
        damage[output] = reversed_weights.ravel()
        # The damage is about orthogonal to the update, so their squared lengths add up.
        spare = math.sqrt(max(0.0, self.budget**2 - 1)) * np.linalg.norm(update)
        return update + damage * spare / max(float(np.linalg.norm(damage)), 1e-12)
