"""Holding out test and validation examples before any client gets its share."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from clients.data.examples import NO_EXAMPLES, DataSet, Examples, Indices
from clients.errors import DataError
from clients.seeds import derive

TEST_SHARE = 0.2


@dataclass(frozen=True, kw_only=True)
class Splits:
    train: Examples = NO_EXAMPLES
    pool: Indices
    """The rows of `train` that the clients share."""
    scoring: Examples
    """The validation examples that strategies, calibration and the screen see."""
    tuning: Examples
    """The validation examples that `scoring` leaves over, or all if it leaves none."""
    test: Examples

    @property
    def validation_count(self) -> int:
        return len(self.scoring) + (0 if self.tuning is self.scoring else len(self.tuning))

    def encoded(self, encode: Callable[[Examples], Examples]) -> "Splits":
        scoring = encode(self.scoring)
        tuning = scoring if self.tuning is self.scoring else encode(self.tuning)
        return replace(self, scoring=scoring, tuning=tuning, test=encode(self.test))


def split(
    source: DataSet, seed: int, validation: float, scoring: int | None, limit: int | None
) -> Splits:
    rows = np.arange(len(source.train))

    def hold_out(share: float, rng: np.random.Generator) -> Examples:
        nonlocal rows
        order = rows[stratified_order(source.train.labels[rows], rng)]
        count = round(len(rows) * share)
        if share and not count:
            raise DataError(f"{len(rows)} training examples are too few to hold out {share:.0%}")
        rows = order[count:]
        return source.train[order[:count]]

    # The same for every seed, so that tuning on one seed never sees another's test examples.
    test = source.test or hold_out(TEST_SHARE, derive(0, "test"))
    rng = derive(seed, "split")
    if source.validation and validation:
        held = source.validation[stratified_order(source.validation.labels, rng)]
    else:
        held = hold_out(validation, rng)
    if scoring and scoring > len(held):
        raise DataError(f"data.scoring is {scoring}, but there are {len(held)} validation examples")
    rows = rows[stratified_order(source.train.labels[rows], rng)]
    if limit and limit > len(rows):
        raise DataError(
            f"data.limit is {limit}, but only {len(rows)} examples are left for clients"
        )
    return Splits(
        train=source.train, pool=rows[:limit], test=test, **divide_validation(held, scoring)
    )


def divide_validation(held: Examples, scoring: int | None) -> dict[str, Examples]:
    if scoring is None or scoring >= len(held):
        return {"scoring": held, "tuning": held}
    return {"scoring": held[:scoring], "tuning": held[scoring:]}


def hold_out_local_test(
    labels: Indices, share: float, seed: int, client: int
) -> tuple[Indices, Indices]:
    """The positions that a client trains on, and those that it tests on: at least one of each."""
    count = min(len(labels) - 1, max(1, round(len(labels) * share))) if share else 0
    if count < 1:
        return np.arange(len(labels)), np.arange(0)
    order = stratified_order(labels, derive(seed, "local test", client))
    return np.sort(order[count:]), np.sort(order[:count])


def stratified_order(labels: Indices, rng: np.random.Generator) -> Indices:
    """A random order in which every prefix has the class shares of the whole."""
    position = np.empty(len(labels))
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        position[rows] = (np.arange(len(rows)) + rng.random()) / len(rows)
    return np.argsort(position, kind="stable")
