"""Where an attack can act: on its data, in its training, and on its update."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from clients.data.examples import Examples, Indices
from clients.specs import InputSpec
from clients.training.client import HOOKS, Client

Vector = NDArray[np.floating[Any]]


def length(vector: Vector) -> float:
    """Summed in float64, because the square of an inflated model overflows float32."""
    return float(np.linalg.norm(vector.astype(np.float64)))


@dataclass(frozen=True, kw_only=True)
class Scene:
    """What an attacker knows of its edge in one round."""

    model: Vector
    """The parameters that it received."""
    shapes: Sequence[tuple[int, ...]]
    """The shapes of the arrays in `model`, in order."""
    labels: Indices
    """The labels of its own examples."""
    seen: Vector
    """The honest updates that colluders see, one in each row. At an edge with no honest client,
    these are the attackers' own updates."""
    honest: int
    """The number of honest clients."""
    attackers: int
    """The number of attackers."""
    rng: np.random.Generator


class Attack(Client):
    """Override `poison`, `forge`, `forge_buffers`, any of a client's three hooks, or several."""

    trains: ClassVar[bool] = True
    """False if `forge` ignores the attacker's own update, which then is zero."""
    colludes: ClassVar[bool] = False
    """True if `forge` reads `scene.seen`, which only a simulation can offer."""

    spec: ClassVar[InputSpec | None] = None
    """How the inputs were encoded. It is set on the instance, after the constructor."""
    honest: Client
    """The client that it has taken over. `super().loss` and the other hooks run this client's."""

    def poison(self, data: Examples, classes: int, rng: np.random.Generator) -> Examples:
        """Return the examples to train on, leaving `data` as it is."""
        return data

    def forge(self, update: Vector, scene: Scene) -> Vector:
        """Return what to send for `update`: the trained parameters minus those received."""
        return update

    def forge_buffers(self, buffers: dict[str, Vector], scene: Scene) -> dict[str, Vector]:
        """Return what to send for the trained arrays that are not parameters."""
        return buffers

    def check(self, model: dict[str, Vector]) -> None:
        """Raise before round 1 if it cannot attack a model with these arrays."""

    # These three go through the honest client's class, because `take_over` has replaced the hooks
    # on its instance with ours.
    def loss(self, model: Any, inputs: Any, labels: Any) -> Any:
        return type(self.honest).loss(self.honest, model, inputs, labels)

    def optimizer(self, model: Any) -> Any:
        return type(self.honest).optimizer(self.honest, model)

    def train(self, model: Any) -> Any:
        return type(self.honest).train(self.honest, model)

    @property
    def context(self) -> Any:  # type: ignore[override]
        return self.honest.context

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Attack, method)

    @property
    def takes_over(self) -> bool:
        return any(map(self.overrides, HOOKS))

    def take_over(self, honest: Client) -> "Attack":
        """Put this attack's hooks in place of `honest`'s, so that its `train` calls our `loss`."""
        if "honest" in vars(self):
            raise ValueError(
                f"{type(self).__name__}.honest is set by Hedgerow to the client that the attack "
                "takes over, so your own value would be lost. Give that attribute another name"
            )
        vars(self)["honest"] = honest  # plain assignment would fail on a frozen dataclass
        vars(honest).update({hook: getattr(self, hook) for hook in HOOKS})
        return self
