"""Columns that can be read, but may mislead a model. Each gets a remark before round 1."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clients.data.examples import Examples, Indices
from clients.data.names import counted
from clients.tables.spec import Rows, input_names, is_empty

_MOST_ROWS = 20_000
_FEWEST_ROWS = 30
_NEARLY_ALL = 0.97
_BY_CHANCE = 1e-6
_SENTINELS = (-1, -9, -99, -999, -9999, 99, 999, 9999, 99999)


def sentinel_remarks(rows: Rows) -> Iterator[str]:
    """Numbers such as -99, which programs write for a missing value."""
    for name in input_names(rows):
        column = rows[name]
        if column.dtype.kind != "f":
            continue
        for value in np.unique(column[np.isin(column, _SENTINELS)]):
            others = column[np.isfinite(column) & ~np.isin(column, _SENTINELS)]
            if not (len(others) and (span := np.ptp(others))):
                break
            is_far_off = not others.min() - span <= value <= others.max() + span
            is_the_only_negative = value < 0 <= others.min() and span > 1
            if is_far_off or is_the_only_negative:
                count = counted(np.sum(column == value), "row")
                yield (
                    f"Column {name!r} has {value:.0f} in {count}, which is read as a number. "
                    "If it means a missing value, empty those cells."
                )


def suspect_columns(examples: Examples) -> Iterator[str]:
    """Those that flatter the accuracy, since they give the label away."""
    if not examples.are_rows or len(examples) < _FEWEST_ROWS:
        return
    sample = examples[np.random.default_rng(0).permutation(len(examples))[:_MOST_ROWS]]
    for name in input_names(sample.inputs):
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
    """How well this column alone predicts the label, as the mean recall over the classes.

    Each row of the second half is given the label of the first half's row with the next value.
    """
    half = len(labels) // 2
    order = np.argsort(column[:half], kind="stable")
    neighbours = order[column[order].searchsorted(column[half:]).clip(max=half - 1)]
    guesses, truth = labels[neighbours], labels[half:]
    counts = np.bincount(truth)
    recalls = np.bincount(truth, guesses == truth)[counts > 4] / counts[counts > 4]
    return float(recalls.mean()) if len(recalls) > 1 else 0.0


def _marks_one_class(marked: NDArray[np.bool_], labels: Indices) -> bool:
    """Whether nearly all the marked rows have one class, more often than chance explains."""
    if not marked.any():
        return False
    label = np.bincount(labels[marked]).argmax()
    share, usual = np.mean(labels[marked] == label), np.mean(labels == label)
    return bool(share > _NEARLY_ALL > usual and usual ** marked.sum() < _BY_CHANCE)
