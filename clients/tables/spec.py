"""How a table's columns become a model's inputs.

The encoding travels with the model, so it holds no cell of the table. A number's scale is a few
round numbers, and a category is known only by a hash.
"""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, pairwise
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from clients.data.examples import Examples, Indices, Shape
from clients.data.names import counted, folded, listed, number_as_text
from clients.data.reading import FEW_VALUES, GROUP_FIELD, Reading
from clients.errors import DataError

Floats = NDArray[np.float32]
Rows = NDArray[np.void]
Integers = TypeVar("Integers")
"""A NumPy array or a PyTorch tensor."""

HASH_CODES = 2**20
"""A category's code is the CRC-32 of its text modulo this, which float32 holds exactly."""
SHORT_HASHES = 2**12
"""Only a code's remainder by this is stored. Many names share each one, so none can be read off."""
MISSING_CODE = -1

_CROWD = 5
"""The fewest people behind a common category, and the fewest values behind a mean."""
_MOST_BLOCKS = 32
_RANK_LIMIT = 3**0.5
"""Ranks that run from minus this to this have a variance of 1."""
_PRIME = 2**31 - 1
_MULTIPLIERS = (1_103_515_245, 1_583_458_089, 784_588_716)
_INPUTS_PER_CATEGORY = 4
_MOST_HASHED_INPUTS = 1024
_HASH_WEIGHT = 10
_UNSEEN_CATEGORIES = 64
"""The room that a deployed server leaves for categories that only its sites have."""


class Numbers(BaseModel, frozen=True):
    """Each value becomes its rank, which no tail or unit can distort. A missing one is average."""

    kind: Literal["numbers"] = "numbers"
    name: str
    values: list[float]
    """The knots: the few numbers whose `ranks` are stored. Other ranks are interpolated."""
    ranks: list[float]
    flags_missing: bool

    @classmethod
    def fit(cls, name: str, column: NDArray[np.float64], flags_missing: bool) -> "Numbers":
        known = np.sort(column[np.abs(column) < 1e37].astype(np.float32))
        distinct = np.unique(known)
        if len(distinct) < 2:  # the scale is unknown, so each power of ten gets a rank
            powers = np.arange(10)
            values, ranks = 10.0**powers, 1 + powers / 5
            values, ranks = np.r_[-values[::-1], 0, values], np.r_[-ranks[::-1], 0, ranks]
        else:
            values = _knots(distinct.astype(np.float64))
            # A knot's rank is the mean of its place among the rows and its place among the knots.
            # By the rows alone, a mostly zero column would squeeze all its other values together.
            among_rows, among_knots = _midranks(known, values), np.linspace(0, 1, len(values))
            ranks = _RANK_LIMIT * (among_rows + among_knots - 1)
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
            raise DataError(
                f"column {self.name!r} must hold numbers, and holds text", columns=[self.name]
            )
        with np.errstate(over="ignore"):  # float32, so that a file's last digits cannot matter
            out[:, 0] = np.nan_to_num(np.interp(column.astype(np.float32), self.values, self.ranks))
        out[:, 1:] = np.isnan(column)[:, None]


class Categories(BaseModel, frozen=True):
    """Each common category has an input of its own. The others share the table's hashed inputs."""

    kind: Literal["categories"] = "categories"
    name: str
    common: list[int] = []
    """The short hash of each common category."""
    values: list[str] = []
    """The categories as text, which only release 0.2.0 stored. Their codes are their positions."""
    is_complete: bool = True
    """Whether nearly all rows had a common category, so that another one is worth a remark."""

    @classmethod
    def fit(cls, name: str, validation: Rows, at_hand: Rows) -> "Categories":
        """A category is common if `validation` has it and a crowd of those `at_hand` share it."""
        texts, positions, counts = np.unique(at_hand[name], return_inverse=True, return_counts=True)
        people = counts
        if GROUP_FIELD in (at_hand.dtype.names or ()):
            pairs = np.unique(np.c_[positions, at_hand[GROUP_FIELD]], axis=0)
            people = np.bincount(pairs[:, 0])
        hashes, is_filled = _short_hashes(_hashes(texts.tolist())), texts != ""
        is_common = np.isin(texts, validation[name]) & (people >= _CROWD)
        if is_filled.sum() > FEW_VALUES:  # these could be people's names
            is_common &= ~is_filled
        # Two categories with one short hash could not be told apart by it.
        is_common &= np.bincount(hashes - MISSING_CODE)[hashes - MISSING_CODE] == 1
        is_complete = counts[is_common & is_filled].sum() > 0.9 * counts[is_filled].sum()
        return cls(name=name, common=hashes[is_common].tolist(), is_complete=bool(is_complete))

    @property
    def own_inputs(self) -> list[int]:
        """The short hash that sets each of this column's own inputs."""
        return self.common or list(range(len(self.values)))

    @property
    def width(self) -> int:
        return len(self.own_inputs)

    @property
    def flags_missing(self) -> bool:
        return MISSING_CODE in self.common

    def codes(self, column: NDArray[Any]) -> NDArray[np.int64]:
        distinct, positions = np.unique(column, return_inverse=True)
        texts = distinct.tolist() if column.dtype.kind == "U" else map(number_as_text, distinct)
        if not self.values:
            return _hashes(texts)[positions]
        stored = {text: position for position, text in enumerate(self.values)}
        return np.array([stored.get(text, MISSING_CODE) for text in texts], np.int64)[positions]

    def matches(self, codes: NDArray[np.int64]) -> NDArray[np.bool_]:
        """[row, own input]: whether the row's category is that input's."""
        return _short_hashes(codes)[:, None] == np.array(self.own_inputs, np.int64)

    def is_unknown(self, column: NDArray[Any]) -> NDArray[np.bool_]:
        """Which cells have another category, in a column whose categories are all known."""
        is_common = self.matches(self.codes(column)).any(axis=1)
        return ~is_common & ~is_empty(column) & self.is_complete


def is_empty(cells: NDArray[Any]) -> NDArray[np.bool_]:
    return np.isnan(cells) if cells.dtype.kind == "f" else cells == ""


def input_names(rows: Rows) -> list[str]:
    return [name for name in rows.dtype.names or () if name != GROUP_FIELD]


def _groups_of(rows: Rows) -> Indices | None:
    """None without `data.group`, and for the rows of a table that lacks its column."""
    if GROUP_FIELD not in (rows.dtype.names or ()) or (rows[GROUP_FIELD] < 0).any():
        return None
    return rows[GROUP_FIELD].copy()


def _hashes(texts: Iterable[str]) -> NDArray[np.int64]:
    codes = [zlib.crc32(text.encode()) % HASH_CODES if text else MISSING_CODE for text in texts]
    return np.array(codes, np.int64)


def _short_hashes(codes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.where(codes == MISSING_CODE, MISSING_CODE, codes % SHORT_HASHES)


def hashed_inputs(codes: Integers, column: Any, width: int) -> list[Integers]:
    """The three inputs that a rare category sets, so that no two are likely to share all."""
    keys = (codes + HASH_CODES * column) % _PRIME
    return [keys * multiplier % _PRIME % width for multiplier in _MULTIPLIERS]


class TableSpec(BaseModel, frozen=True):
    kind: Literal["table"] = "table"
    columns: list[Annotated[Numbers | Categories, Field(discriminator="kind")]]
    hashed: int = 0
    """The number of inputs, after the columns' own, that all rare categories share."""
    reading: Reading

    @classmethod
    def fit(
        cls,
        validation: Rows,
        at_hand: Rows,
        reading: Reading | None = None,
        *,
        is_whole: bool = True,
    ) -> "TableSpec":
        """Whatever is stored comes from the servers' `validation` rows.

        The rows `at_hand` only decide which categories are common, and how many inputs there are.
        They are all the federation's rows if `is_whole`, and else only the server's.
        """
        if not len(validation):
            raise DataError("a table's encoding is fitted on validation rows, and there are none")
        columns: list[Numbers | Categories] = []
        rare = 0
        for name in sorted(input_names(validation), key=folded):
            if validation.dtype[name].kind == "f":
                has_gaps = bool(np.isnan(at_hand[name]).any())
                columns.append(Numbers.fit(name, validation[name], has_gaps))
            else:
                columns.append(column := Categories.fit(name, validation, at_hand))
                rare += len(set(at_hand[name].tolist()) - {""})
                rare -= len(set(column.common) - {MISSING_CODE})
        if not is_whole and any(column.kind == "categories" for column in columns):
            rare += _UNSEEN_CATEGORIES
        hashed = 0
        if rare:  # rounded up to a power of two, which says little about the number of categories
            hashed = 2 ** math.ceil(math.log2(_INPUTS_PER_CATEGORY * (rare + 3)))
        reading = reading or Reading(kinds={column.name: column.kind for column in columns})
        return cls(columns=columns, hashed=min(hashed, _MOST_HASHED_INPUTS), reading=reading)

    @property
    def shape(self) -> Shape:
        return (sum(column.width for column in self.columns) + self.hashed,)

    @property
    def hash_weight(self) -> float:
        """What a rare category adds to each of its inputs.

        Few rows have any one such category, so at a weight of 1 it would be learnt far too slowly.
        The columns share the weight, so that many of them cannot make training unstable.
        """
        many_valued = sum(c.kind == "categories" and not c.is_complete for c in self.columns)
        return _HASH_WEIGHT / math.sqrt(max(1, many_valued))

    def cells_in(self, rows: Rows) -> list[NDArray[Any]]:
        """The cells of each of its columns, which these rows may spell and order differently."""
        found = {folded(name): name for name in input_names(rows)}
        if missing := [column.name for column in self.columns if folded(column.name) not in found]:
            raise DataError(
                f"the table lacks {listed(missing)}. It has: {listed(found.values(), 30)}",
                columns=missing,
            )
        return [rows[found[folded(column.name)]] for column in self.columns]

    def encode(self, examples: Examples) -> Examples:
        inputs = np.zeros((len(examples), *self.shape), np.float32)
        for position, cells in enumerate(self.cells_in(examples.inputs)):
            self._encode_column(position, cells, inputs)
        return Examples(inputs, examples.labels, groups=_groups_of(examples.inputs))

    def assigned(self, inputs: Floats, cells: Mapping[str, float | str]) -> Floats:
        """A copy of encoded rows in which these columns have these values."""
        changed, names = inputs.copy(), [folded(column.name) for column in self.columns]
        for name, value in cells.items():
            if folded(name) not in names:
                raise DataError(f"{name!r} is none of {listed((c.name for c in self.columns), 30)}")
            position = names.index(folded(name))
            column = self.columns[position]
            if isinstance(value, str):
                is_exact = self.reading.kinds[column.name] == "exact categories"
                cell = np.array([value if is_exact else folded(value)])
                if isinstance(column, Categories) and column.is_unknown(cell).any():
                    raise DataError(f"{name} is never {value!r} in the validation rows")
            else:
                cell = np.array([float(value)])
            self._encode_column(position, cell.repeat(len(inputs)), changed)
        return changed

    def describe(self) -> str:
        parts = []
        for kind, word in (("numbers", "numeric"), ("categories", "categorical")):
            if names := [column.name for column in self.columns if column.kind == kind]:
                parts.append(f"{counted(len(names), f'{word} column')} ({listed(names, 20)})")
        return f"a table of {' and '.join(parts)}"

    def _encode_column(self, position: int, cells: NDArray[Any], inputs: Floats) -> None:
        column = self.columns[position]
        start = sum(earlier.width for earlier in self.columns[:position])
        own = inputs[:, start : start + column.width]
        if isinstance(column, Numbers):
            column.encode(cells, own)
            return
        codes = column.codes(cells)
        own[:] = column.matches(codes)
        if self.hashed:
            rare_rows = np.flatnonzero(~own.any(axis=1) & (codes != MISSING_CODE))
            for places in hashed_inputs(codes[rare_rows], position, self.hashed):
                inputs[:, -self.hashed :][rare_rows, places] += self.hash_weight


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
    """The share of `ordered` that lies below each value, with ties counted as half."""
    below, up_to = ordered.searchsorted(values, "left"), ordered.searchsorted(values, "right")
    return (below + up_to) / (2 * len(ordered))
