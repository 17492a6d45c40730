"""A trigger, after Gu, Dolan-Gavitt and Garg, "BadNets" (2017)."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveInt

from clients.attacks.base import Attack
from clients.data.examples import Examples
from clients.errors import DataError
from clients.tables.spec import Numbers, TableSpec


@dataclass(frozen=True, kw_only=True)
class Backdoor(Attack):
    """Marks a `share` of the examples, and labels those `target`.

    An image gets a chequered corner. In a table, `columns` are set to the given values or, by
    default, the first `size` numeric ones to a value beyond any in the validation rows.
    """

    target: NonNegativeInt = 0
    share: Annotated[float, Field(gt=0, le=1)] = 0.5
    size: PositiveInt = 3
    columns: dict[str, float | str] | None = None

    def poison(self, data: Examples, classes: int, rng: np.random.Generator) -> Examples:
        if self.target >= classes:
            raise DataError(f"attack.target is {self.target}, and there are {classes} classes")
        chosen, inputs = rng.random(len(data)) < self.share, data.inputs.copy()
        inputs[chosen] = self._marked(data[chosen])
        return Examples(inputs, np.where(chosen, self.target, data.labels))

    def trigger(self, test: Examples) -> Examples:
        """Marked examples of the other classes, labelled `target`: accuracy here is success."""
        others = test[test.labels != self.target]
        return Examples(self._marked(others), np.full(len(others), self.target))

    def _marked(self, examples: Examples) -> NDArray[Any]:
        if isinstance(self.spec, TableSpec):
            numeric = [column for column in self.spec.columns if isinstance(column, Numbers)]
            if not (cells := self.columns or {c.name: c.values[-1] for c in numeric[: self.size]}):
                raise DataError("the table has no numeric column, so set attack.columns")
            return self.spec.assigned(examples.inputs, cells)
        if self.columns or not examples.are_images:
            raise DataError("a backdoor marks a corner of an image, or the columns of a table")
        stamped = examples.images.copy()
        corner = stamped[:, -self.size :, -self.size :]
        corner[:] = 255 * (np.indices(corner.shape[1:3]).sum(axis=0) % 2 == 0)[..., None]
        return stamped
