"""How examples become a model's inputs. A run saves its spec with the model."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

from clients.data.examples import Examples, Shape
from clients.data.images import ImageSpec
from clients.errors import DataError
from clients.tables.spec import TableSpec


class ArraySpec(BaseModel, frozen=True):
    """Floats that a model takes as they are."""

    kind: Literal["arrays"] = "arrays"
    shape: Shape

    def encode(self, examples: Examples) -> Examples:
        if examples.shape != self.shape:
            raise DataError(f"the inputs have the shape {examples.shape}, and not {self.shape}")
        return examples

    def describe(self) -> str:
        return f"arrays of {'x'.join(map(str, self.shape))}"


InputSpec = Annotated[ImageSpec | TableSpec | ArraySpec, Field(discriminator="kind")]


def no_examples(spec: InputSpec) -> Examples:
    """An empty set that still says what its inputs look like."""
    if isinstance(spec, ImageSpec):
        channels, height, width = spec.shape
        return Examples(np.zeros((0, height, width, channels), np.uint8), np.arange(0))
    return Examples(np.zeros((0, *spec.shape), np.float32), np.arange(0))
