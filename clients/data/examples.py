"""Inputs with their labels, as every part of Hedgerow holds them."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Images = NDArray[np.uint8]
"""[image, height, width, channel]"""
Indices = NDArray[np.int64]
Shape = tuple[int, ...]
"""One input's shape as a model sees it: for an image, its channels, height and width."""
Ranges = Mapping[str, tuple[float, float]]
"""The values that become black and white, in `integer` and in `float` images of over 8 bits."""


class DataError(ValueError):
    """The data cannot be read, or cannot be split as asked."""


@dataclass(frozen=True)
class Examples:
    """The inputs are `Images`, or float32 arrays that a model takes as they are.

    A table's are rows with a field for each column, until they are encoded.
    """

    inputs: NDArray[Any]
    labels: Indices

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Examples":
        return Examples(self.inputs[rows], self.labels[rows])

    @property
    def images(self) -> Images:
        """The inputs, for code that works on images alone."""
        return self.inputs

    @property
    def are_images(self) -> bool:
        return self.inputs.dtype == np.uint8 and self.inputs.ndim == 4

    @property
    def are_rows(self) -> bool:
        return self.inputs.dtype.names is not None

    @property
    def shape(self) -> Shape:
        _, *sides = self.inputs.shape
        return (sides[2], sides[0], sides[1]) if self.are_images else tuple(sides)


NO_EXAMPLES = Examples(np.zeros(0, np.float32), np.arange(0))


@dataclass(frozen=True, kw_only=True)
class DataSet:
    """A source's own splits, before any is held out or resized."""

    train: Examples
    classes: Sequence[str]
    validation: Examples | None = None
    test: Examples | None = None
    owners: Indices | None = None
    """The client of each training example, where the source says whose it is."""
    clients: Sequence[str] = ()
    """The names of those clients."""
    files: Sequence[str] | None = None
    """The file of each training example, where each has its own."""
    ranges: Ranges = field(default_factory=dict)
    remarks: Sequence[str] = ()
    """What was skipped, merged or rescaled in reading it."""

    @property
    def parts(self) -> list[Examples]:
        return [part for part in (self.train, self.validation, self.test) if part]

    @cached_property
    def checksum(self) -> int:
        checksum = 0
        arrays = [array for part in self.parts for array in (part.inputs, part.labels)]
        for array in arrays if self.owners is None else [*arrays, self.owners]:
            checksum = zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data, checksum)
        return checksum


def join(parts: Sequence[Examples]) -> Examples:
    return Examples(
        np.concatenate([part.inputs for part in parts]),
        np.concatenate([part.labels for part in parts]),
    )
