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

    def hold_out(share: float, rng: np.random.Generator, *, takes_latest: bool = False) -> Examples:
        nonlocal rows
        count = round(len(rows) * share)
        if share and not count:
            raise DataError(f"{len(rows)} training examples are too few to hold out {share:.0%}")
        held, kept = _divided(source, rows, count, rng, takes_latest)
        if count and not len(held):
            raise DataError("data.group or data.time has too few values to hold any of them out")
        held, rows = rows[held], rows[kept]
        return source.train[held]

    # The test split is the same for every seed, so that no seed tunes on another's test examples.
    test = source.test or hold_out(TEST_SHARE, derive(0, "test"), takes_latest=True)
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
    source: DataSet, rows: Indices, share: float, seed: int, client: int
) -> tuple[Indices, Indices]:
    """Those of a client's `rows` that it trains on, and those that it tests on.

    There is at least one of each, unless it has a single example or too few groups of its own.
    """
    count = min(len(rows) - 1, max(1, round(len(rows) * share))) if share else 0
    if count < 1:
        return rows, rows[:0]
    candidates = rows
    if source.groups is not None and source.owners is not None:
        # A group that another client trains on would flatter this client's figures.
        elsewhere = source.groups[source.owners != source.owners[rows[0]]]
        candidates = rows[~np.isin(source.groups[rows], elsewhere)]
    rng = derive(seed, "local test", client)
    held, _ = _divided(source, candidates, count, rng, takes_latest=True)
    is_held = np.isin(rows, candidates[held])
    return rows[~is_held], rows[is_held]


def _divided(
    source: DataSet, rows: Indices, count: int, rng: np.random.Generator, takes_latest: bool
) -> tuple[Indices, Indices]:
    """About `count` positions in `rows` to hold out, and the rest. No group or time is parted."""
    labels = source.train.labels[rows]
    times = source.times[rows] if takes_latest and source.times is not None else None
    if source.groups is None and times is None:
        order = stratified_order(labels, rng)
        return order[:count], order[count:]
    groups = rows if source.groups is None else source.groups[rows]
    _, first_rows, groups = np.unique(groups, return_index=True, return_inverse=True)
    # Each group gets a turn, and those with the earliest turns are held out.
    if times is None:
        turns = np.argsort(stratified_order(labels[first_rows], rng))[groups].astype(float)
    else:
        latest = np.full(len(first_rows), -np.inf)
        np.maximum.at(latest, groups, times)
        turns = -latest[groups]
    order = np.argsort(turns, kind="stable")
    # The cut falls between two turns, as near to `count` as it can.
    cuts = np.flatnonzero(np.diff(turns[order])) + 1
    cut = cuts[np.abs(cuts - count).argmin()] if count and len(cuts) else 0
    held = order[:cut]
    return held[stratified_order(labels[held], rng)], order[cut:]


def stratified_order(labels: Indices, rng: np.random.Generator) -> Indices:
    """A random order in which every prefix has the class shares of the whole."""
    position = np.empty(len(labels))
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        position[rows] = (np.arange(len(rows)) + rng.random()) / len(rows)
    return np.argsort(position, kind="stable")
