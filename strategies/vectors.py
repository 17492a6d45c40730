"""Arithmetic on updates as rows of one matrix, without copying it."""

from collections.abc import Iterator, Sequence

import numpy as np

from strategies.arrays import Vector, Weights, flatten
from strategies.updates import Update

_VALUES_AT_ONCE = 100_000


def norms(vectors: Vector) -> Vector:
    """Row lengths, summed in float64 so that a huge update cannot overflow."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors, dtype=np.float64))


def blocks(rows: Vector, centre: Vector | None = None) -> Iterator[Vector]:
    """The rows less `centre` in float64, a few columns at a time, to stay in the cache."""
    width = max(1, _VALUES_AT_ONCE // len(rows))
    for start in range(0, rows.shape[1], width):
        block = rows[:, start : start + width].astype(np.float64)
        if centre is not None:
            block -= np.broadcast_to(centre, rows.shape[1:])[start : start + width]
        yield block


def combined(weights: Vector, rows: Vector, centre: Vector | None = None) -> Vector:
    """`weights @ (rows - centre)`, which would otherwise copy all the rows at twice their size."""
    return np.concatenate([weights @ block for block in blocks(rows, centre)])


def inner_products(rows: Vector, centre: Vector | None = None) -> Vector:
    return sum((block @ block.T for block in blocks(rows, centre)), np.zeros((len(rows),) * 2))


def cosines_from(products: Vector) -> Vector:
    lengths = np.sqrt(np.diag(products))
    return products / (np.outer(lengths, lengths) + 1e-300)


def clipping_factors(lengths: Vector, radius: Vector | float) -> Vector:
    """What to multiply vectors of these lengths by, to bring them within `radius`."""
    return np.divide(radius, lengths, out=np.ones_like(lengths), where=lengths > radius)


def changes(model: Weights, updates: Sequence[Update], parameters: Sequence[str]) -> Vector:
    """One row an update: its parameters minus the model's."""
    start = flatten(model, parameters)
    rows = np.empty((len(updates), len(start)), np.result_type(start, np.float32))
    for row, update in zip(rows, updates, strict=True):
        row[:] = flatten(update.weights, parameters)
    rows -= start
    return rows
