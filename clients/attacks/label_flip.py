"""Training on wrong labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from clients.attacks.base import Attack
from clients.data.examples import Examples, Indices
from clients.errors import DataError


@dataclass(frozen=True, kw_only=True)
class LabelFlip(Attack):
    """Replaces each label, with `probability`, by what `mapping` makes of it."""

    mapping: Literal["reverse", "shift", "random", "pair"] = "reverse"
    probability: Annotated[float, Field(ge=0, le=1)] = 1.0
    source: NonNegativeInt = 0
    target: NonNegativeInt = 1

    def poison(self, data: Examples, classes: int, rng: np.random.Generator) -> Examples:
        labels = data.labels
        match self.mapping:
            case "reverse":
                flipped = classes - 1 - labels
            case "shift":
                flipped = (labels + 1) % classes
            case "random":
                flipped = (labels + rng.integers(1, classes, len(labels))) % classes
            case "pair":
                if max(self.source, self.target) >= classes or self.source == self.target:
                    raise DataError(f"attack.source and attack.target must differ, below {classes}")
                flipped = np.where(labels == self.source, self.target, labels)
        chosen = rng.random(len(labels)) < self.probability
        return Examples(data.inputs, np.where(chosen, flipped, labels))


def output_order(attack: Attack, model: Mapping[str, Any]) -> tuple[list[str], Indices]:
    """The arrays of the output layer, and the order of their rows that has the flip's effect."""
    is_reordering = isinstance(attack, LabelFlip) and attack.mapping in ("reverse", "shift")
    if not (is_reordering and getattr(attack, "probability", 1) == 1):
        raise DataError(
            "a ClientApp keeps its data to itself. It can only forge updates, or flip every "
            "label with the mapping `reverse` or `shift`"
        )
    names = list(model)
    last = max((n for n, name in enumerate(names) if model[name].ndim == 2), default=None)
    classes = np.arange(0 if last is None else len(model[names[last]]))
    if last is None or any(model[name].shape != classes.shape for name in names[last + 1 :]):
        raise DataError("flipping a ClientApp's labels needs a model that ends in a linear layer")
    flipped = attack.poison(Examples(classes, classes), len(classes), np.random.default_rng(0))
    return names[last:], flipped.labels
