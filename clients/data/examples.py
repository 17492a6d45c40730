"""Inputs with their labels, as every part of Hedgerow holds them."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clients.data.reading import Reading
from clients.data.shared import LARGE, file_of, shared

Images = NDArray[np.uint8]
"""[image, height, width, channel]"""
Indices = NDArray[np.int64]
Shape = tuple[int, ...]
"""One input's shape as a model sees it: for an image, its channels, height and width."""
Ranges = Mapping[str, tuple[float, float]]
"""The values that become black and white, in `integer` and in `float` images of over 8 bits."""


class Examples:
    """Inputs and their labels. The inputs are `Images`, or float32 arrays ready for a model.

    Until a table is encoded, its inputs are rows with a field for each column. A selection from a
    shared array copies nothing: it keeps the numbers of its `rows`, and gathers them when read.

    `groups` has the number of each encoded row's group, if its table has a `data.group` column.
    """

    def __init__(
        self,
        inputs: NDArray[Any],
        labels: Indices,
        rows: Indices | None = None,
        *,
        groups: Indices | None = None,
    ) -> None:
        self.stored, self.labels, self.rows, self.groups = inputs, labels, rows, groups

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: slice | NDArray[Any]) -> "Examples":
        groups = None if self.groups is None else self.groups[chosen]
        if self.rows is None and not file_of(self.stored):
            return Examples(self.stored[chosen], self.labels[chosen], groups=groups)
        rows = np.arange(len(self)) if self.rows is None else self.rows
        return Examples(self.stored, self.labels[chosen], rows[chosen], groups=groups)

    @property
    def inputs(self) -> NDArray[Any]:
        return self.stored if self.rows is None else np.asarray(self.stored).take(self.rows, axis=0)

    @property
    def images(self) -> Images:
        """The inputs, for code that works on images alone."""
        return self.inputs

    @property
    def are_images(self) -> bool:
        return self.stored.dtype == np.uint8 and self.stored.ndim == 4

    @property
    def are_rows(self) -> bool:
        return self.stored.dtype.names is not None

    @property
    def shape(self) -> Shape:
        _, *sides = self.stored.shape
        return (sides[2], sides[0], sides[1]) if self.are_images else tuple(sides)

    @property
    def nbytes(self) -> int:
        return len(self) * self.stored[:1].nbytes

    def pieces(self) -> Iterator["Examples"]:
        """Yield all the examples in order, a few megabytes at a time."""
        step = max(1, 2 * LARGE // (self.stored[:1].nbytes or 1))
        return (self[start : start + step] for start in range(0, len(self), step))

    def shared(self) -> "Examples":
        if self.rows is not None:
            return self
        return Examples(shared(self.stored), self.labels, groups=self.groups)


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
    groups: Indices | None = None
    """The group of each training example, such as its patient. A group stays in one split."""
    times: NDArray[np.float64] | None = None
    """The time of each training example. The latest are held out for testing."""
    reading: Reading | None = None
    """How a table's cells were read."""
    unused_columns: Sequence[str] = ()
    """Columns that were left out because the run's own table did not have them as inputs."""
    ranges: Ranges = field(default_factory=dict)
    remarks: Sequence[str] = ()
    """What was skipped, merged or rescaled in reading it."""

    @property
    def parts(self) -> list[Examples]:
        return [part for part in (self.train, self.validation, self.test) if part]

    def with_parts(self, change: Callable[[Examples], Examples]) -> "DataSet":
        return replace(
            self,
            train=change(self.train),
            validation=self.validation and change(self.validation),
            test=self.test and change(self.test),
        )

    @cached_property
    def checksum(self) -> int:
        checksum = 0
        for array in self._arrays():
            checksum = zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data, checksum)
        return checksum

    def _arrays(self) -> Iterator[NDArray[Any]]:
        for part in self.parts:
            for piece in part.pieces():
                yield piece.inputs
            yield part.labels
        for array in (self.owners, self.groups, self.times):
            if array is not None:
                yield array


def join(parts: Sequence[Examples]) -> Examples:
    if len(parts) == 1:
        return parts[0]
    return Examples(
        np.concatenate([part.inputs for part in parts]),
        np.concatenate([part.labels for part in parts]),
    )
