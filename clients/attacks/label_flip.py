"""Training on wrong labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from clients.attacks.base import Attack
from clients.attacks.layers import output_position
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
    """Return the names of the output layer's arrays, and an order for their rows.

    Putting the rows in that order has the effect of the flip, with no access to the labels.
    """
    if not (
        isinstance(attack, LabelFlip)
        and attack.mapping in ("reverse", "shift")
        and attack.probability == 1
    ):
        raise DataError(
            "a ClientApp keeps its data to itself. It can only forge updates, or flip every "
            "label with the mapping `reverse` or `shift`"
        )
    shapes = [values.shape for values in model.values()]
    output = output_position(shapes, "flipping a ClientApp's labels")
    classes = np.arange(shapes[output][0])
    flipped = attack.poison(Examples(classes, classes), len(classes), np.random.default_rng(0))
    return list(model)[output:], flipped.labels
