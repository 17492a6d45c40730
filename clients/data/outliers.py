"""Adding examples of another data set to clients' own."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from clients.data.examples import Examples, join
from clients.errors import DataError


def add_outliers(
    shares: Sequence[Examples],
    affected: Sequence[int],
    source: Examples,
    *,
    ratio: float,
    labels: Literal["source", "client"],
    classes: int,
    encode: Callable[[Examples], Examples],
    rng: np.random.Generator,
) -> list[Examples]:
    """Append `ratio` times its size to each affected share. No outlier is used twice."""
    counts = [round(len(shares[client]) * ratio) for client in affected]
    if sum(counts) > len(source):
        raise DataError(
            f"outliers.ratio {ratio:g} needs {sum(counts)} outlier examples, and there are "
            f"{len(source)}. Lower outliers.ratio, outliers.clients or data.limit"
        )
    mixed = list(shares)
    draws = np.split(rng.permutation(len(source)), np.cumsum(counts))
    for client, rows in zip(affected, draws, strict=False):
        own, extra = shares[client], encode(source[rows])
        given = extra.labels % classes if labels == "source" else rng.choice(own.labels, len(rows))
        mixed[client] = join([own, Examples(extra.inputs, given)])
    return mixed
