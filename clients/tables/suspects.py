"""Columns that flatter a model, since they give the label away."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clients.data.examples import Examples, Indices
from clients.tables.mismatches import is_empty

_MOST_ROWS, _FEWEST_ROWS = 20_000, 30
_NEARLY_ALL, _BY_CHANCE = 0.97, 1e-6


def suspect_columns(examples: Examples) -> Iterator[str]:
    if not examples.are_rows or len(examples) < _FEWEST_ROWS:
        return
    sample = examples[np.random.default_rng(0).permutation(len(examples))[:_MOST_ROWS]]
    for name in sample.inputs.dtype.names or ():
        column, cure = sample.inputs[name], "If it should not, add it to data.drop"
        empty = is_empty(column)
        if _recall_from(column, sample.labels) > _NEARLY_ALL:
            yield (
                f"Column {name!r} gives the label away. {cure} or, if it tells people apart, "
                "make it data.group."
            )
        elif _marks_one_class(~empty, sample.labels) or _marks_one_class(empty, sample.labels):
            yield f"Column {name!r} gives the label away by where it is filled in. {cure}."


def _recall_from(column: NDArray[Any], labels: Indices) -> float:
    """The mean recall of giving one half of the rows the label of the next value in the other."""
    half = len(labels) // 2
    order = np.argsort(column[:half], kind="stable")
    guesses = labels[order[column[order].searchsorted(column[half:]).clip(max=half - 1)]]
    truth = labels[half:]
    counts = np.bincount(truth)
    recalls = np.bincount(truth, guesses == truth)[counts > 4] / counts[counts > 4]
    return float(recalls.mean()) if len(recalls) > 1 else 0.0


def _marks_one_class(marked: NDArray[np.bool_], labels: Indices) -> bool:
    if not marked.any():
        return False
    label = np.bincount(labels[marked]).argmax()
    share, usual = np.mean(labels[marked] == label), np.mean(labels == label)
    return bool(share > _NEARLY_ALL > usual and usual ** marked.sum() < _BY_CHANCE)
