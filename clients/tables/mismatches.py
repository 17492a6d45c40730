"""Where some rows are unlike those that an encoding was fitted on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clients.data.examples import DataSet, Indices
from clients.data.reading import FEW_VALUES
from clients.tables.spec import Categories, Numbers, Rows, TableSpec, input_names, is_empty

DIFFERENCES = {
    "categories": "has other categories or spellings",
    "larger": "has far larger numbers, as in other units",
    "smaller": "has far smaller numbers, as in other units",
    "empty": "is empty",
}

_FEWEST_ROWS = 10
_MOST_REFERENCE_ROWS = 2_000
_FOLDS = 10
_TAIL = 1.55
"""A rank beyond this is among the lowest or highest twentieth."""
_WIDE_TAIL = 0.75
"""A rank beyond this is among the lowest or highest three tenths.

`predict` uses it, since a site with other units may fill the twentieth of a run's encoding.
"""
_FAR_RATIO = 4
_UNIT_RATIO = 1.8
"""Just below 2.2, the ratio of pounds to kilograms and the smallest between common units."""


@dataclass(frozen=True)
class Mismatch:
    """One way in which a site's column differs. It quotes no cell, so it may leave the site."""

    column: str
    code: str
    """One of `DIFFERENCES`."""

    def __str__(self) -> str:
        return f"{self.column} {DIFFERENCES[self.code]}"


def mismatch_remark(site: str, found: Sequence[Mismatch]) -> str:
    return f"The data of {site} is unlike the federation's: {'; '.join(map(str, found))}."


def mismatches(spec: TableSpec, rows: Rows, tail: float = _TAIL) -> list[Mismatch]:
    """Hold one site's rows against an encoding."""
    found = []
    for column, cells in zip(spec.columns, spec.cells_in(rows), strict=True):
        filled = cells[~is_empty(cells)]
        if len(cells) >= _FEWEST_ROWS and not len(filled):
            found.append(Mismatch(column.name, "empty"))
        # A column with a single value probably names the site, and is meant to differ.
        if len(filled) < _FEWEST_ROWS or (filled == filled[0]).all():
            continue
        if isinstance(column, Categories):
            # Many values are names or codes of the site's own, and not other spellings.
            if column.is_unknown(filled).mean() > 0.5 and len(np.unique(filled)) <= FEW_VALUES:
                found.append(Mismatch(column.name, "categories"))
        elif spec.reading.kinds[column.name] != "dates":  # sites may well cover other years
            found += _other_scale(column, filled, tail)
    return found


def _other_scale(column: Numbers, values: NDArray[np.float64], tail: float) -> Iterator[Mismatch]:
    """Three quarters of the values lie in one tail, and the middle one is far from the usual."""
    low, middle, high = np.quantile(values.clip(-1e38, 1e38), [0.25, 0.5, 0.75])
    if low == high:  # a flag or a code, which has no unit
        return
    least, usual, most = np.interp([-tail, 0, tail], column.ranks, column.values)
    if low > most and middle > _UNIT_RATIO * usual > 0:
        yield Mismatch(column.name, "larger")
    if high < least and 0 < middle < usual / _UNIT_RATIO:
        yield Mismatch(column.name, "smaller")


def mismatches_by_client(source: DataSet) -> dict[int, list[Mismatch]]:
    """For a simulation whose table names its clients."""
    if source.owners is None or not source.train.are_rows or len(source.clients) < 2:
        return {}
    rows, owners = source.train.inputs, source.owners
    order = np.argsort(owners, kind="stable")
    own_rows: list[Indices] = np.split(order, np.cumsum(np.bincount(owners))[:-1])
    expected = [
        Mismatch(name, "categories") for name in input_names(rows) if _is_local(rows[name], owners)
    ]
    found = {}
    for fold in range(min(_FOLDS, len(own_rows))):
        # Validation rows that are drawn from the clients have each client's own spellings among
        # them. So without a validation file, a client is held against the other clients' rows.
        others = source.validation.inputs if source.validation else rows[owners % _FOLDS != fold]
        others = others[:: 1 + len(others) // _MOST_REFERENCE_ROWS]
        reference = TableSpec.fit(others, others, source.reading)
        for client in range(fold, len(own_rows), _FOLDS):
            differences = mismatches(reference, rows[own_rows[client]])
            found[client] = [each for each in differences if each not in expected]
    return {client: found[client] for client in sorted(found) if found[client]}


def _is_local(cells: NDArray[Any], owners: Indices) -> bool:
    """Whether each site has categories of its own in this column, as with its doctors."""
    if cells.dtype.kind != "U":
        return False
    is_filled = cells != ""
    texts, positions = np.unique(cells[is_filled], return_inverse=True)
    if owners.max() == 1 and len(texts) <= FEW_VALUES:
        return False  # two sites that share no category may simply spell them differently
    pairs = np.unique(np.c_[positions, owners[is_filled]], axis=0)
    is_at_one_site = np.bincount(pairs[:, 0])[positions] == 1
    return bool(is_at_one_site.sum() > 0.9 * len(positions))


def odd_cells(spec: TableSpec, rows: Rows, row_numbers: Indices) -> Iterator[str]:
    """For `predict`: a remark on each column with missing values or with unknown ones."""
    for found in mismatches(spec, rows, _WIDE_TAIL):
        if found.code in ("larger", "smaller"):
            yield f"{found}."
    for column, cells in zip(spec.columns, spec.cells_in(rows), strict=True):
        if isinstance(column, Numbers):
            is_odd = (cells < column.values[0]) | (cells > column.values[-1])
            # Smaller units bring numbers close to 0, which is seldom below the outermost knot.
            # That says something only in a column whose known numbers all keep far from 0.
            least, most = column.values[1], column.values[-2]
            if most <= _FAR_RATIO * least:
                is_odd |= (cells > 0) & (cells < least / _FAR_RATIO)
            what = "a value unlike any known"
        else:
            is_odd, what = column.is_unknown(cells), "an unknown category"
        for marked, how in ((is_empty(cells), "no value"), (is_odd, what)):
            if marked.any():
                yield (
                    f"{column.name} has {how} in {marked.sum():,} of {len(rows):,} rows, "
                    f"first in row {row_numbers[marked.argmax()]}."
                )
