"""Attacks in which all attackers send one update, made from the honest ones of their edge."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from clients.attacks.base import Attack, Scene, Vector


@dataclass(frozen=True, kw_only=True)
class ALittleIsEnough(Attack):
    """Baruch, Baruch and Goldberg (2019): the honest mean, minus `z` standard deviations."""

    colludes = True
    z: float | None = None
    """The default is the paper's value, which `papers_z` gives."""

    def forge(self, update: Vector, scene: Scene) -> Vector:
        z = papers_z(scene.honest + scene.attackers, scene.attackers) if self.z is None else self.z
        return scene.seen.mean(axis=0) - z * scene.seen.std(axis=0)


def papers_z(clients: int, attackers: int) -> float:
    """Return the largest z that still leaves a majority of the clients on the attackers' side.

    With n clients and m attackers, that takes s = n // 2 + 1 - m honest supporters, and
    Phi(z) = (n - m - s) / (n - m).
    """
    supporters = max(1, clients // 2 + 1 - attackers)
    # Where no client is honest, the attackers' own updates stand in for the honest ones.
    honest = clients - attackers if attackers < clients else attackers
    return NormalDist().inv_cdf(max(0.5, (honest - supporters) / honest))


@dataclass(frozen=True, kw_only=True)
class InnerProductManipulation(Attack):
    """Xie, Koyejo and Gupta (2019): the opposite of the honest mean, times `epsilon`."""

    colludes = True
    epsilon: PositiveFloat = 2.0

    def forge(self, update: Vector, scene: Scene) -> Vector:
        return -self.epsilon * scene.seen.mean(axis=0)


@dataclass(frozen=True, kw_only=True)
class MinMax(Attack):
    """Shejwalkar and Houmansadr (2021): the honest mean, pushed in one `direction`.

    It is pushed until its distance to the furthest honest update equals the largest distance
    between two honest updates.
    """

    colludes = True
    direction: Literal["std", "unit", "sign"] = "std"

    def forge(self, update: Vector, scene: Scene) -> Vector:
        mean = scene.seen.mean(axis=0)
        push = -{"std": scene.seen.std(axis=0), "unit": mean, "sign": np.sign(mean)}[self.direction]
        length = np.linalg.norm(push)
        if length == 0:
            return mean
        push = push / length
        offsets = scene.seen - mean
        products = (offsets @ offsets.T).astype(np.float64)
        squares = np.diag(products)
        along = offsets @ push
        widest = (squares[:, None] + squares - 2 * products).max()  # a squared distance
        # For each honest update, the larger root of |distance * push - offset|² = widest.
        distances = along + np.sqrt(np.maximum(0, along**2 + widest - squares))
        return mean + float(distances.min()) * push
