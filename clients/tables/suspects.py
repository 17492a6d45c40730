"""Columns that flatter a model: ids, and those that give the label away."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clients.data.examples import Examples, Indices

_ID = re.compile(r"(^|[\W_])(id|ID|Id|index|uuid|key)$|[a-z](ID|Id)$|^(column 1|Unnamed: 0)$")
_MOST_ROWS, _FEWEST_ROWS = 20_000, 30


def suspect_columns(examples: Examples) -> Iterator[str]:
    sample = examples[np.random.default_rng(0).permutation(len(examples))[:_MOST_ROWS]]
    for name in sample.inputs.dtype.names or () if len(sample) >= _FEWEST_ROWS else ():
        column = sample.inputs[name]
        if _ID.search(name) or _is_unique(column):
            yield f"Column {name!r} looks like an id. If it is one, add it to data.drop."
        if _recall_from(column, sample.labels) > 0.97:
            yield f"Column {name!r} gives the label away. If it should not, add it to data.drop."


def _is_unique(column: NDArray[Any]) -> bool:
    is_countable = column.dtype.kind == "U" or bool(np.all(column == np.floor(column)))
    return is_countable and len(np.unique(column)) > 0.98 * len(column)


def _recall_from(column: NDArray[Any], labels: Indices) -> float:
    """The mean recall of giving one half of the rows the label of the next value in the other."""
    half = len(labels) // 2
    order = np.argsort(column[:half], kind="stable")
    guesses = labels[order[column[order].searchsorted(column[half:]).clip(max=half - 1)]]
    truth = labels[half:]
    counts = np.bincount(truth)
    recalls = np.bincount(truth, guesses == truth)[counts > 4] / counts[counts > 4]
    return float(recalls.mean()) if len(recalls) > 1 else 0.0
