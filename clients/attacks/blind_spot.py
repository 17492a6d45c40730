"""An adaptive attack on any audit that checks only the classes which a client claims."""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat

from clients.attacks.base import Attack, Scene, Vector
from clients.attacks.layers import arrays_in, output_position


@dataclass(frozen=True, kw_only=True)
class BlindSpot(Attack):
    """Trains honestly, then turns the output weights of the classes that it lacks against them.

    The logits of its own classes stay exactly the honest ones. The damage is sized so that the
    whole update is `budget` times the honest one, which at 2 is about the audit's bound.
    """

    budget: PositiveFloat = 2.0

    def check(self, model: dict[str, Vector]) -> None:
        output_position([values.shape for values in model.values()], "blind-spot")

    def forge(self, update: Vector, scene: Scene) -> Vector:
        output = output_position(scene.shapes, "blind-spot")
        damage = np.zeros_like(update)
        reversed_weights = arrays_in(damage, scene.shapes)[output]
        reversed_weights -= arrays_in(scene.model, scene.shapes)[output]
        reversed_weights[np.unique(scene.labels)] = 0
        # The damage is about orthogonal to the update, so their squared lengths add up.
        spare = math.sqrt(max(0.0, self.budget**2 - 1)) * np.linalg.norm(update)
        return update + damage * spare / max(float(np.linalg.norm(damage)), 1e-12)
