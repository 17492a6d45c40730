"""How a table's columns become a model's inputs. It is fitted on the servers' validation rows."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from clients.data.examples import Examples, Shape
from clients.data.names import folded, listed
from clients.errors import DataError

Floats = NDArray[np.float32]

_KNOTS = 33
_MOST_CATEGORIES = 100
_REACH = 3**0.5
"""Ranks that run from minus this to this have a variance of 1."""


class Numbers(BaseModel, frozen=True):
    """Each value becomes its rank, which no tail or unit can distort. A missing one is average."""

    kind: Literal["numbers"] = "numbers"
    name: str
    values: list[float]
    ranks: list[float]
    flags_missing: bool

    @classmethod
    def fit(cls, name: str, column: NDArray[np.float64]) -> "Numbers":
        known = np.sort(column[np.abs(column) < 1e38].astype(np.float32)).astype(np.float64)
        distinct = np.unique(known) if len(known) else np.zeros(1)
        # Quantiles of the distinct values too, or a mostly zero column would lose its tail.
        shares = np.linspace(0, 1, _KNOTS)
        parts = [
            np.quantile(part, shares, method="lower") for part in (known, distinct) if len(part)
        ]
        values = np.unique(np.concatenate(parts))
        ranks = (
            _midranks(known if len(known) else distinct, values) + _midranks(distinct, values)
        ) / 2
        ranks = _REACH * (2 * ranks - 1)
        # One step further on each side, so that a value beyond all those seen still stands out.
        step = (values[-1] - values[0]) or max(1.0, abs(values[0]))
        return cls(
            name=name,
            values=[values[0] - step, *values, values[-1] + step],
            ranks=[ranks[0] - 1, *ranks, ranks[-1] + 1],
            flags_missing=bool(np.isnan(column).any()),
        )

    @property
    def width(self) -> int:
        return 1 + self.flags_missing

    def encode(self, column: NDArray[Any], out: Floats) -> None:
        if column.dtype.kind == "U":
            word = next((w for w in np.unique(column) if w[:1].isalpha()), column[0])
            raise DataError(f"column {self.name!r} must hold numbers, and holds {str(word)!r}")
        with np.errstate(over="ignore"):  # float32, so that a file's last digits cannot matter
            out[:, 0] = np.nan_to_num(np.interp(column.astype(np.float32), self.values, self.ranks))
        out[:, 1:] = np.isnan(column)[:, None]


class Categories(BaseModel, frozen=True):
    """An input for each category. One that was never seen sets none of them."""

    kind: Literal["categories"] = "categories"
    name: str
    values: list[str]

    @classmethod
    def fit(cls, name: str, column: NDArray[np.str_]) -> "Categories":
        values, counts = np.unique(column, return_counts=True)
        least = 2 if len(values) > len(column) / 2 else 1  # ids and free text teach nothing
        commonest = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        return cls(name=name, values=sorted(values[commonest[counts[commonest] >= least]].tolist()))

    @property
    def width(self) -> int:
        return len(self.values)

    def encode(self, column: NDArray[Any], out: Floats) -> None:
        if column.dtype.kind == "f":  # codes, in a file where none has a letter
            numbers, positions = np.unique(column, return_inverse=True)
            column = np.array(list(map(number_as_text, numbers)), str)[positions]
        if self.values:
            known = np.array(self.values)
            places = np.searchsorted(known, column).clip(max=len(known) - 1)
            out[:] = 0
            out[np.arange(len(column)), places] = known[places] == column


class TableSpec(BaseModel, frozen=True):
    kind: Literal["table"] = "table"
    columns: list[Annotated[Numbers | Categories, Field(discriminator="kind")]]

    @classmethod
    def fit(cls, validation: Examples) -> "TableSpec":
        if not len(rows := validation.inputs):
            raise DataError("a table's encoding is fitted on validation rows, and there are none")
        columns = [
            (Numbers if rows.dtype[name].kind == "f" else Categories).fit(name, rows[name])
            for name in sorted(rows.dtype.names or (), key=folded)
        ]
        if not any(column.width for column in columns):
            raise DataError("the table has no column to learn from, besides ids or free text")
        return cls(columns=columns)

    @property
    def shape(self) -> Shape:
        return (sum(column.width for column in self.columns),)

    def encode(self, examples: Examples) -> Examples:
        rows = examples.inputs
        found = {folded(name): name for name in rows.dtype.names or ()}
        if missing := [column.name for column in self.columns if folded(column.name) not in found]:
            raise DataError(
                f"the table lacks {listed(missing)}. It has: {listed(found.values(), 30)}"
            )
        inputs = np.empty((len(rows), *self.shape), np.float32)
        for column, span in self._spans():
            column.encode(rows[found[folded(column.name)]], inputs[:, span])
        return Examples(inputs, examples.labels)

    def remarks(self, rows: NDArray[np.void], inputs: Floats) -> Iterator[str]:
        """Where these rows, encoded as `inputs`, are unlike any that the encoding was fitted on."""
        found = {folded(name): name for name in rows.dtype.names or ()}
        for column, span in self._spans():
            cells = rows[found[folded(column.name)]]
            is_empty = np.isnan(cells) if cells.dtype.kind == "f" else cells == ""
            if isinstance(column, Numbers):
                is_odd = (cells < column.values[0]) | (cells > column.values[-1])
            else:
                is_odd = ~inputs[:, span].any(axis=1) & ~is_empty & bool(column.width)
            for marked, what in ((is_empty, "no value"), (is_odd, "a value unlike any known")):
                if marked.any():
                    yield (
                        f"{column.name} has {what} in {marked.sum():,} of {len(rows):,} rows, "
                        f"first in row {marked.argmax() + 1}."
                    )

    def assigned(self, inputs: Floats, cells: Mapping[str, float | str]) -> Floats:
        """A copy of encoded rows, as if these columns had held these values."""
        changed, spans = inputs.copy(), {folded(c.name): (c, span) for c, span in self._spans()}
        for name, value in cells.items():
            if folded(name) not in spans:
                raise DataError(f"{name!r} is none of {listed((c.name for c in self.columns), 30)}")
            column, span = spans[folded(name)]
            is_text = isinstance(column, Categories) and isinstance(value, str)
            if is_text and folded(str(value)) not in column.values:
                raise DataError(f"{name} is never {value!r}, but {listed(map(str, column.values))}")
            cell = np.array([folded(value) if isinstance(value, str) else float(value)])
            column.encode(cell.repeat(len(inputs)), changed[:, span])
        return changed

    def describe(self) -> str:
        texts = [column.name for column in self.columns if column.kind == "categories"]
        numbers, which = len(self.columns) - len(texts), f" ({listed(texts)})" * bool(texts)
        return f"a table of {numbers} numeric and {len(texts)} categorical columns{which}"

    def _spans(self) -> list[tuple[Numbers | Categories, slice]]:
        ends = np.cumsum([column.width for column in self.columns]).tolist()
        return [(c, slice(end - c.width, end)) for c, end in zip(self.columns, ends, strict=True)]


def number_as_text(number: Any) -> str:
    return "" if np.isnan(number) else f"{number:.15g}"


def _midranks(ordered: NDArray[np.float64], values: NDArray[np.float64]) -> NDArray[np.float64]:
    below, up_to = ordered.searchsorted(values, "left"), ordered.searchsorted(values, "right")
    return (below + up_to) / (2 * len(ordered))
