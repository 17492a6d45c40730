"""Adding images of another data set to clients' own."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from clients.data.examples import DataError, Examples, join
from clients.data.images import fit


def add_outliers(
    shares: Sequence[Examples],
    affected: Sequence[int],
    source: Examples,
    *,
    ratio: float,
    labels: Literal["source", "client"],
    classes: int,
    rng: np.random.Generator,
) -> list[Examples]:
    """Append `ratio` times its size to each affected share. No outlier is used twice."""
    counts = [round(len(shares[client]) * ratio) for client in affected]
    if sum(counts) > len(source):
        raise DataError(
            f"outliers.ratio {ratio:g} needs {sum(counts)} outlier images, and there are "
            f"{len(source)}. Lower outliers.ratio, outliers.clients or data.limit"
        )
    mixed = list(shares)
    draws = np.split(rng.permutation(len(source)), np.cumsum(counts))
    for client, rows in zip(affected, draws, strict=False):
        own, extra = shares[client], source[rows]
        given = extra.labels % classes if labels == "source" else rng.choice(own.labels, len(rows))
        mixed[client] = join([own, Examples(fit(extra.images, own.shape), given)])
    return mixed
