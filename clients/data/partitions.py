"""Ways to share examples out. Each returns the rows of every client, and uses no row twice."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt

from clients.data.examples import Indices
from clients.errors import DataError

Amounts = Literal["equal", "random"]


def iid(
    labels: Indices, clients: int, rng: np.random.Generator, *, amounts: Amounts = "equal"
) -> list[Indices]:
    return _cut(rng.permutation(len(labels)), _relative_sizes(clients, amounts, rng), least=1)


def by_classes(
    labels: Indices,
    clients: int,
    rng: np.random.Generator,
    *,
    per_client: PositiveInt = 2,
    amounts: Amounts = "equal",
) -> list[Indices]:
    """Give each client `per_client` random classes, and each class about as many holders."""
    classes = np.unique(labels)
    if per_client > len(classes):
        raise DataError(f"data.partition.per_client is {per_client}, of {len(classes)} classes")
    holds = np.zeros((clients, len(classes)), dtype=bool)
    holders = np.zeros(len(classes))
    for client in rng.permutation(clients):
        least_held = np.argsort(holders + rng.random(len(classes)))[:per_client]
        holds[client, least_held] = True
        holders[least_held] += 1
    sizes = _relative_sizes(clients, amounts, rng)
    parts: list[list[Indices]] = [[] for _ in range(clients)]
    for label, held in zip(classes, holds.T, strict=True):
        rows = rng.permutation(np.flatnonzero(labels == label))
        if held.sum() > len(rows):
            raise DataError(
                f"class {label} has {len(rows)} examples, too few for its {held.sum()} clients. "
                "Lower topology.clients or data.partition.per_client"
            )
        if held.any():
            pieces = _cut(rows, sizes[held], least=1)
            for client, piece in zip(np.flatnonzero(held), pieces, strict=True):
                parts[client].append(piece)
    return [np.concatenate(pieces) for pieces in parts]


def dirichlet(
    labels: Indices, clients: int, rng: np.random.Generator, *, alpha: PositiveFloat = 0.5
) -> list[Indices]:
    """Split each class by shares drawn from Dirichlet(alpha). A small alpha gives more skew."""
    by_class = []
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        by_class.append(_cut(rows, rng.dirichlet([alpha] * clients), least=0))
    parts = [np.concatenate(pieces) for pieces in zip(*by_class, strict=True)]
    least = min(2, len(labels) // clients)  # BatchNorm cannot train on one example
    for client in range(clients):
        while len(parts[client]) < least:
            richest = max(range(clients), key=lambda other: len(parts[other]))
            parts[client] = np.append(parts[client], parts[richest][-1])
            parts[richest] = parts[richest][:-1]
    return parts


def _relative_sizes(
    clients: int, amounts: Amounts, rng: np.random.Generator
) -> NDArray[np.float64]:
    return rng.uniform(0.2, 1.0, clients) if amounts == "random" else np.ones(clients)


def _cut(rows: Indices, shares: NDArray[np.float64], least: int) -> list[Indices]:
    """Give each piece `least` rows, and divide the rest in proportion to `shares`."""
    spare = len(rows) - least * len(shares)
    ends = np.rint(np.cumsum(shares) / shares.sum() * spare).astype(int)
    return np.split(rows, (ends + least * np.arange(1, len(shares) + 1))[:-1])
