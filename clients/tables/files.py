"""One table's file as a DataFrame. pandas is imported late, since `is_table` runs at start-up."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from clients.data.names import folded, listed, tidy
from clients.data.options import ReadOptions
from clients.errors import DataError
from clients.tables.header import find_header

if TYPE_CHECKING:
    import pandas as pd

PLAIN_TEXT = (".txt", ".data", ".dat")
"""A file with one of these endings may be a table, or only a note beside the tables."""
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_CSV = (".csv", ".tsv", ".tab", *PLAIN_TEXT)
_PARQUET = (".parquet", ".pq")
LEFT_OUT = "hedgerow: left out"
"""The note in a cached DataFrame that says why each column that lacks its cells is no input."""


@dataclass
class Table:
    source: str
    frame: "pd.DataFrame"
    """Its index is each row's `line` in a text file, and else the number of its `row`."""
    separator: str | None = None
    remarks: list[str] = field(default_factory=list)

    @property
    def left_out(self) -> dict[str, str]:
        return self.frame.attrs.get(LEFT_OUT, {})

    def find(self, name: str | None) -> str | None:
        """This table's spelling of a column's name."""
        if name is None or name in self.frame:
            return name
        return next((own for own in self.frame if folded(own) == folded(name)), None)


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (*_CSV, *WORKBOOKS, *_PARQUET)


def read_table(file: Path, options: ReadOptions, wanted: Collection[str]) -> Table:
    """The header is the row that names any of the `wanted` columns."""
    try:
        if file.suffix.lower() in _PARQUET:
            return table_of(_parquet(file), str(file))
        if file.suffix.lower() in WORKBOOKS:
            return _sheet(file, options, wanted)
        return _text(file, options.encoding or "utf-8-sig", wanted)
    except UnicodeError as error:
        raise DataError(
            f'{file} is not {options.encoding or "UTF-8"} text. Save it as "CSV UTF-8", or name '
            "its encoding, such as cp1252 or utf-16, in data.encoding or in predict's --encoding"
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # each reader has errors of its own
        raise DataError(
            f"{file} cannot be read as a table: {str(error).strip()}",
            columns=error.columns if isinstance(error, DataError) else (),
        ) from error


def table_of(frame: "pd.DataFrame", source: str) -> Table:
    """An index with a name counts as a column."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(levels) if levels else frame
    return Table(source, _named(frame.set_axis(range(1, len(frame) + 1)).rename_axis("row")))


def _parquet(file: Path) -> "pd.DataFrame":
    import pandas as pd
    from pyarrow.parquet import read_schema

    # pandas notes which columns were categories, but restores only those that hold text.
    frame, notes = pd.read_parquet(file), read_schema(file).pandas_metadata or {}
    codes = [c["name"] for c in notes.get("columns", []) if c["pandas_type"] == "categorical"]
    return frame.astype({name: "category" for name in codes if name in frame})


def _sheet(file: Path, options: ReadOptions, wanted: Collection[str]) -> Table:
    import pandas as pd
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    name = options.subset
    with CalamineWorkbook.from_path(file) as book:
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        # A later file with only one sheet need not call it as the run's did.
        if name and name not in book.sheet_names and (len(shown) > 1 or not options.reading):
            raise DataError(f"it has no sheet {name!r}, but {listed(shown)}")
        chosen = name if name and name in book.sheet_names else shown[0]
        sheet = book.get_sheet_by_name(chosen, load_merged_cells=file.suffix.lower() != ".ods")
        cells = sheet.to_python(skip_empty_area=False)
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            for row in cells[top : bottom + 1]:  # a merged cell belongs to each of its rows
                row[left] = cells[top][left]
    position, remarks = find_header(cells, wanted)
    if len(shown) > 1 and name is None:
        cure = "Put another first to read that" if options.reading else "data.subset names another"
        remarks.append(f"Only the sheet {chosen!r} is read. {cure}.")
    numbers = pd.RangeIndex(position + 2, len(cells) + 1, name="row")
    frame = pd.DataFrame(cells[position + 1 :], numbers, cells[position], dtype=object)
    return Table(str(file), _named(_without_empty_end(frame)), None, remarks)


def _text(file: Path, encoding: str, wanted: Collection[str]) -> Table:
    from clients.tables.delimited import read_lines, separator_of

    with file.open(encoding=encoding) as stream:
        lines = stream.readlines()
    separator = separator_of(lines, wanted)
    frame, remarks = read_lines(lines, separator, wanted)
    return Table(str(file), _named(_without_empty_end(frame)), separator, remarks)


def filled_cells(frame: "pd.DataFrame") -> NDArray[np.bool_]:
    return frame.astype("string").fillna("").ne("").to_numpy(bool)


def _without_empty_end(frame: "pd.DataFrame") -> "pd.DataFrame":
    """A spreadsheet also saves the empty rows below its table that were once in use."""
    filled_rows = np.flatnonzero(filled_cells(frame).any(axis=1))
    return frame.iloc[: filled_rows.max(initial=-1) + 1]


def _named(frame: "pd.DataFrame") -> "pd.DataFrame":
    """With a name of its own for each column, and without those that are nameless and empty."""
    names = {}
    for n, given in enumerate(frame.columns):
        is_whole_number = isinstance(given, float) and given % 1 == 0  # a sheet's 2024 is 2024.0
        name = tidy(str(int(given) if is_whole_number else given))
        if name or frame.iloc[:, n].dropna().astype(str).str.strip().any():
            names[n] = name or f"column {n + 1}"
    seen = set()
    for name in names.values():
        if folded(name) in seen:
            raise DataError(
                f"it has two columns called {name}. Rename one. Is there a header?", columns=[name]
            )
        seen.add(folded(name))
    return frame.iloc[:, list(names)].set_axis(list(names.values()), axis=1)
