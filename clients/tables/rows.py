"""The rows of one or more tables, with a field for each column that is an input."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clients.data.examples import Indices
from clients.data.names import listed
from clients.data.reading import GROUP_FIELD, Reading
from clients.errors import DataError
from clients.tables.cells import Cells
from clients.tables.columns import as_arrays
from clients.tables.files import Table


class Columns:
    """Several tables, one below the other. Each may spell and order its columns in its own way."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.tables = tables
        self._cells: dict[str, Cells] = {}

    def __getitem__(self, name: str) -> Cells:
        if name not in self._cells:
            self.require([name])
            parts = [table.frame[table.find(name)] for table in self.tables]
            places = [f"{table.source}, {table.frame.index.name}" for table in self.tables]
            column = pd.concat(parts, keys=places)
            if any(isinstance(part.dtype, pd.CategoricalDtype) for part in parts):
                column = column.astype("category")
            self._cells[name] = Cells(name, column)
        return self._cells[name]

    def require(self, names: Iterable[str]) -> None:
        for table in self.tables:
            if missing := [name for name in names if not table.find(name)]:
                raise DataError(
                    f"{table.source} lacks {listed(missing)}. It has: {listed(table.frame, 30)}",
                    columns=missing,
                )

    def rows(
        self, reading: Reading, decimal: str | None, groups: Indices | None = None
    ) -> tuple[NDArray[np.void], Reading]:
        """Also gives `reading` with the decimal mark and the order of dates that were found."""
        self.require(reading.kinds)
        parts = []
        # Files with other separators come from other programs, and may have another decimal mark.
        for separator, alike in groupby(self.tables, key=lambda table: table.separator):
            tables = list(alike)
            columns = self if len(tables) == len(self.tables) else Columns(tables)
            cells = {name: columns[name] for name in reading.kinds}
            arrays, reading = as_arrays(cells, reading, separator, decimal)
            parts.append(arrays)
        fields = {name: np.concatenate([part[name] for part in parts]) for name in reading.kinds}
        if groups is not None:
            fields[GROUP_FIELD] = groups
        count = sum(len(table.frame) for table in self.tables)
        rows = np.empty(count, [(name, values.dtype) for name, values in fields.items()])
        for name, values in fields.items():
            rows[name] = values
        return rows, reading
