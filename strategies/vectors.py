"""A base for rules that see each update as one vector of parameter changes."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from strategies.arrays import Vector, Weights, flatten, unflatten, weighted_mean
from strategies.base import Aggregator, Outcome, Verdict, kept_of
from strategies.context import StrategyContext
from strategies.updates import Update

_VALUES_AT_ONCE = 100_000
_MIRROR = -0.93
_MOST_COMPARED = 500
"""Comparing each row with each costs the square of their number."""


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


def mirrors(rows: Vector, standings: Vector) -> NDArray[np.intp]:
    """The rows that point straight against the sum of all those that are unlike them.

    Updates from clients' own data never do. Of two that mirror each other, it is the one in worse
    standing.
    """
    if len(rows) > _MOST_COMPARED:
        return np.arange(0)
    products = inner_products(rows)
    lengths, cosines = np.sqrt(np.diag(products)), cosines_from(products)
    unlike = cosines < 0.5
    rests = np.sqrt(np.maximum(0, np.sum((unlike @ products) * unlike, axis=1)))
    is_mirror = np.sum(products * unlike, axis=1) < _MIRROR * lengths * rests
    faces = (is_mirror & unlike) | (cosines < _MIRROR)
    is_better = (faces & (standings < standings[:, None])).any(axis=1)
    return np.flatnonzero(is_mirror & ~is_better)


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


class VectorRule(Aggregator):
    """Parameters move by `step`. Buffers take the mean, with the weights of its verdicts."""

    context: StrategyContext

    @abstractmethod
    def step(self, model: Weights, changes: Vector) -> tuple[Vector, Sequence[Verdict]]:
        """Return the change to the parameters, and a weighted verdict on each row."""

    def bound(self, changes: Vector, step: Vector) -> Vector:
        """The rows as this rule lets them count, for the next strategy in a chain."""
        return changes

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        parameters = self.context.parameters
        rows = changes(model, updates, parameters)
        step, verdicts = self.step(model, rows)
        if not any(verdict.kept for verdict in verdicts):
            return Outcome(None, verdicts)
        buffers = [{k: v for k, v in u.weights.items() if k not in parameters} for u in updates]
        mean = weighted_mean(buffers, [verdict.weight or 0.0 for verdict in verdicts])
        start = flatten(model, parameters)

        def bounded() -> list[Update]:
            pairs = zip(updates, start + self.bound(rows, step), strict=True)
            moved = [replace(u, weights=unflatten(row, u.weights, parameters)) for u, row in pairs]
            return kept_of(moved, verdicts)

        return Outcome(unflatten(start + step, model | mean, parameters), verdicts, bounded)
