"""How a table's columns become a model's inputs.

The encoding travels with the model, so it holds no row's value. A number's scale is a few round
numbers. Only the common categories of a few-valued column are listed, and all others are hashed.
"""

import math
import zlib
from collections.abc import Iterator, Mapping
from itertools import count, pairwise
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from clients.data.examples import Examples, Shape
from clients.data.names import folded, listed, number_as_text
from clients.data.reading import FEW_VALUES, Reading
from clients.errors import DataError

Floats = NDArray[np.float32]
Rows = NDArray[np.void]
Integers = TypeVar("Integers")
"""A NumPy array or a PyTorch tensor."""

HASH_CODES = 2**20
"""An unlisted category's code is the length of the list, plus its CRC-32 modulo this."""

_CROWD = 5
"""The fewest rows behind a listed category, and the fewest values behind a mean."""
_MOST_BLOCKS = 32
_REACH = 3**0.5
"""Ranks that run from minus this to this have a variance of 1."""
_PRIME, _MULTIPLIERS = 2**31 - 1, (1_103_515_245, 1_583_458_089, 784_588_716)
_INPUTS_A_CATEGORY, _MOST_HASHED, _HASH_WEIGHT = 4, 1024, 10
_UNSEEN_CATEGORIES = 64
"""The room that a deployed server leaves for categories that only its sites have."""


class Numbers(BaseModel, frozen=True):
    """Each value becomes its rank, which no tail or unit can distort. A missing one is average."""

    kind: Literal["numbers"] = "numbers"
    name: str
    values: list[float]
    ranks: list[float]
    flags_missing: bool

    @classmethod
    def fit(cls, name: str, column: NDArray[np.float64], flags_missing: bool) -> "Numbers":
        known = np.sort(column[np.abs(column) < 1e37].astype(np.float32))
        distinct = np.unique(known)
        if len(distinct) < 2:  # nothing is known of the scale, so orders of magnitude count
            powers = np.arange(10)
            values, ranks = 10.0**powers, 1 + powers / 5
            values, ranks = np.r_[-values[::-1], 0, values], np.r_[-ranks[::-1], 0, ranks]
        else:
            values = _knots(distinct.astype(np.float64))
            # Half of a rank is the knot's place among the knots. Else a mostly zero column would
            # lose its tail, and values in a gap between the known ones would all be alike.
            ranks = _REACH * (_midranks(known, values) + np.linspace(0, 1, len(values)) - 1)
            # One step further on each side, so that a value beyond all those seen stands out.
            step = values[-1] - values[0]
            values = np.r_[values[0] - step, values, values[-1] + step]
            ranks = np.r_[ranks[0] - 1, ranks, ranks[-1] + 1].round(3)
        return cls(name=name, values=[*values], ranks=[*ranks], flags_missing=flags_missing)

    @property
    def width(self) -> int:
        return 1 + self.flags_missing

    def encode(self, column: NDArray[Any], out: Floats) -> None:
        if column.dtype.kind == "U":
            raise DataError(f"column {self.name!r} must hold numbers, and holds text")
        with np.errstate(over="ignore"):  # float32, so that a file's last digits cannot matter
            out[:, 0] = np.nan_to_num(np.interp(column.astype(np.float32), self.values, self.ranks))
        out[:, 1:] = np.isnan(column)[:, None]


class Categories(BaseModel, frozen=True):
    """An input for each listed category."""

    kind: Literal["categories"] = "categories"
    name: str
    values: list[str]
    is_complete: bool = True
    """Whether nearly all rows had a listed category, so that another one is worth a remark."""

    @classmethod
    def fit(cls, name: str, column: NDArray[np.str_], at_hand: NDArray[np.str_]) -> "Categories":
        distinct, counts = np.unique(at_hand, return_counts=True)
        is_listed = np.isin(distinct, column) & (counts >= _CROWD)
        if np.sum(distinct != "") > FEW_VALUES:  # these could be people's names
            is_listed &= distinct == ""
        is_complete = counts[is_listed & (distinct != "")].sum() > 0.9 * np.sum(at_hand != "")
        return cls(name=name, values=distinct[is_listed].tolist(), is_complete=bool(is_complete))

    @property
    def width(self) -> int:
        return len(self.values)

    def codes(self, column: NDArray[Any]) -> NDArray[np.int64]:
        """Each cell's position in the list, else a hash beyond it, or -1 where it is missing."""
        distinct, positions = np.unique(column, return_inverse=True)
        texts = distinct.tolist() if column.dtype.kind == "U" else map(number_as_text, distinct)
        known = {"": -1} | {text: n for n, text in enumerate(self.values)}
        codes = [known.get(t, self.width + zlib.crc32(t.encode()) % HASH_CODES) for t in texts]
        return np.array(codes, np.int64)[positions]


def hashed_inputs(codes: Integers, column: Any, width: int) -> list[Integers]:
    """The three inputs that an unlisted category sets, so that no two are likely to share all."""
    keys = (codes + 2 * HASH_CODES * column) % _PRIME
    return [keys * multiplier % _PRIME % width for multiplier in _MULTIPLIERS]


class TableSpec(BaseModel, frozen=True):
    kind: Literal["table"] = "table"
    columns: list[Annotated[Numbers | Categories, Field(discriminator="kind")]]
    hashed: int = 0
    """The number of inputs, after the columns' own, that all unlisted categories share."""
    reading: Reading

    @classmethod
    def fit(
        cls, rows: Rows, at_hand: Rows, reading: Reading | None = None, *, is_whole: bool = True
    ) -> "TableSpec":
        """Scales and names come from `rows`, which are the servers' validation rows.

        The other rows `at_hand` only decide which names are safe to list, and how many inputs
        there are. They are all the federation's if it `is_whole`, and else only the server's.
        """
        if not len(rows):
            raise DataError("a table's encoding is fitted on validation rows, and there are none")
        columns: list[Numbers | Categories] = []
        unlisted = 0
        for name in sorted(rows.dtype.names or (), key=folded):
            if rows.dtype[name].kind == "f":
                columns.append(Numbers.fit(name, rows[name], np.isnan(at_hand[name]).any().item()))
            else:
                columns.append(column := Categories.fit(name, rows[name], at_hand[name]))
                unlisted += len(set(at_hand[name].tolist()) - {"", *column.values})
        if not is_whole and any(column.kind == "categories" for column in columns):
            unlisted += _UNSEEN_CATEGORIES
        # A power of two, which says little about the number of categories.
        hashed = unlisted and 2 ** math.ceil(math.log2(_INPUTS_A_CATEGORY * (unlisted + 3)))
        reading = reading or Reading(kinds={column.name: column.kind for column in columns})
        return cls(columns=columns, hashed=min(hashed, _MOST_HASHED), reading=reading)

    @property
    def shape(self) -> Shape:
        return (sum(column.width for column in self.columns) + self.hashed,)

    @property
    def hash_weight(self) -> float:
        """What an unlisted category adds to each of its inputs.

        Few rows have any one such category, so at a weight of 1 it would be learnt far too slowly.
        The columns share the weight, so that many of them cannot make training unstable.
        """
        many_valued = sum(c.kind == "categories" and not c.is_complete for c in self.columns)
        return _HASH_WEIGHT / math.sqrt(max(1, many_valued))

    def cells_in(self, rows: Rows) -> list[NDArray[Any]]:
        """The cells of each of its columns, which these rows may spell and order differently."""
        found = {folded(name): name for name in rows.dtype.names or ()}
        if missing := [column.name for column in self.columns if folded(column.name) not in found]:
            raise DataError(
                f"the table lacks {listed(missing)}. It has: {listed(found.values(), 30)}"
            )
        return [rows[found[folded(column.name)]] for column in self.columns]

    def encode(self, examples: Examples) -> Examples:
        inputs = np.zeros((len(examples), *self.shape), np.float32)
        for position, cells in enumerate(self.cells_in(examples.inputs)):
            self._encode_column(position, cells, inputs)
        return Examples(inputs, examples.labels)

    def assigned(self, inputs: Floats, cells: Mapping[str, float | str]) -> Floats:
        """A copy of encoded rows in which these columns have these values."""
        changed, names = inputs.copy(), [folded(column.name) for column in self.columns]
        for name, value in cells.items():
            if folded(name) not in names:
                raise DataError(f"{name!r} is none of {listed((c.name for c in self.columns), 30)}")
            column = self.columns[position := names.index(folded(name))]
            if isinstance(value, str) and self.reading.kinds[column.name] != "exact categories":
                value = folded(value)
            cell = np.array([value if isinstance(value, str) else float(value)])
            is_closed = isinstance(column, Categories) and column.is_complete
            if is_closed and isinstance(value, str) and value not in column.values:
                raise DataError(f"{name} is never {value!r}, but {listed(column.values)}")
            self._encode_column(position, cell.repeat(len(inputs)), changed)
        return changed

    def describe(self) -> str:
        texts = [column.name for column in self.columns if column.kind == "categories"]
        which = f" ({listed(texts, 12)})" if texts else ""
        numbers = len(self.columns) - len(texts)
        return f"a table of {numbers} numeric and {len(texts)} categorical columns{which}"

    def _encode_column(self, position: int, cells: NDArray[Any], inputs: Floats) -> None:
        column = self.columns[position]
        start = sum(earlier.width for earlier in self.columns[:position])
        own = inputs[:, start : start + column.width]
        if isinstance(column, Numbers):
            column.encode(cells, own)
            return
        codes = column.codes(cells)
        own[:] = codes[:, None] == np.arange(column.width)
        if self.hashed:
            unlisted = np.flatnonzero(codes >= column.width)
            for places in hashed_inputs(codes[unlisted], position, self.hashed):
                inputs[:, -self.hashed :][unlisted, places] += self.hash_weight


def _knots(distinct: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round numbers between the means of neighbouring values, and one beyond each end."""
    blocks = min(_MOST_BLOCKS, len(distinct) // _CROWD)
    if blocks < 2:
        means = distinct.tolist()
        # These are rows' own values, so a knot keeps to the middle half of the gap between two.
        gaps = [((3 * low + high) / 4, (low + 3 * high) / 4) for low, high in pairwise(means)]
    else:
        means = [block.mean() for block in np.array_split(distinct, blocks)]
        gaps = list(pairwise(means))
    margin = (means[-1] - means[0]) / 4
    gaps += [(means[0] - margin, means[0]), (means[-1], means[-1] + margin)]
    return np.unique(np.array([_roundest(*gap) for gap in gaps], np.float32)).astype(np.float64)


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits from `low` to `high`."""
    coarsest = -math.ceil(math.log10(max(abs(low), abs(high)))) - 1
    rounded: Iterator[float] = (round(float(low + high) / 2, n) for n in count(coarsest))
    return next(number for number in rounded if low <= number <= high)


def _midranks(ordered: NDArray[Any], values: NDArray[np.float64]) -> NDArray[np.float64]:
    below, up_to = ordered.searchsorted(values, "left"), ordered.searchsorted(values, "right")
    return (below + up_to) / (2 * len(ordered))
