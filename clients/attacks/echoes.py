"""Adaptive attacks that send back part of the global model, which an audit reads as true labels."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat, PositiveFloat

from clients.attacks.base import Attack, Scene, Vector, length
from clients.attacks.label_flip import LabelFlip


class Inflate(Attack):
    """Sends honest * d + rate * w, for its honest update d and the global model w.

    The model grows in each round, and so does every bound that is a multiple of its length.
    """

    def __init__(self, *, rate: float = 0.9, honest: float = 1.0) -> None:
        self.rate = rate
        self.honest_share = honest  # `self.honest` is the client that an attack takes over

    def forge(self, update: Vector, scene: Scene) -> Vector:
        return self.honest_share * update + self.rate * scene.model


@dataclass(frozen=True, kw_only=True)
class Cloak(LabelFlip):
    """Sends scale * (d + cover * |d| * w / |w|), for a flipper's update d and the model w."""

    cover: NonNegativeFloat = 3.0
    scale: PositiveFloat = 1.0

    def forge(self, update: Vector, scene: Scene) -> Vector:
        direction = scene.model / (length(scene.model) or 1.0)
        return self.scale * (update + self.cover * length(update) * direction)
