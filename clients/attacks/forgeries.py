"""Attacks in which a client alters its update alone."""

from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat

from clients.attacks.base import Attack, Scene, Vector
from clients.errors import DataError


@dataclass(frozen=True, kw_only=True)
class SignFlip(Attack):
    """Sends the opposite of the honest update, times `scale`."""

    scale: PositiveFloat = 1.0

    def forge(self, update: Vector, scene: Scene) -> Vector:
        return -self.scale * update


@dataclass(frozen=True, kw_only=True)
class Scaling(Attack):
    """Sends the honest update times `scale`, to outweigh everyone else."""

    scale: PositiveFloat = 10.0

    def forge(self, update: Vector, scene: Scene) -> Vector:
        return self.scale * update


@dataclass(frozen=True, kw_only=True)
class Noise(Attack):
    """Sends Gaussian noise of standard deviation `sigma` in place of an update."""

    trains = False
    sigma: PositiveFloat = 0.5

    def forge(self, update: Vector, scene: Scene) -> Vector:
        return self.sigma * scene.rng.standard_normal(len(update), dtype=np.float32)


@dataclass(frozen=True, kw_only=True)
class ShiftedStatistics(Attack):
    """Trains honestly, and moves BatchNorm's running means by `shift` standard deviations."""

    shift: float = 3.0

    def check(self, model: dict[str, Vector]) -> None:
        if not any(name.endswith("running_mean") for name in model):
            raise DataError(
                "`buffers` needs a model with BatchNorm, as with model.batch_norm: true"
            )

    def forge_buffers(self, buffers: dict[str, Vector], scene: Scene) -> dict[str, Vector]:
        forged = dict(buffers)
        for name, means in buffers.items():
            if name.endswith("running_mean"):
                variances = buffers[name.removesuffix("mean") + "var"]
                forged[name] = means + self.shift * np.sqrt(variances)
        return forged


class FreeRider(Attack):
    """Returns the model that it received."""

    trains = False
