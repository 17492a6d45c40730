"""Rows that are no examples. A run and `predict` skip the same ones, and name them."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from clients.data.names import counted, folded, listed
from clients.errors import DataError
from clients.tables.cells import Flags
from clients.tables.files import Table, filled_cells
from clients.tables.labels import is_named
from clients.tables.rows import Columns

TOTAL = r"(?i)\s*((grand |sub-?)?totals?|sum|mean|average)[ :]*"
_MOST_FOOTNOTES = 10


def headers_and_totals(table: Table, column: str) -> dict[str, Flags]:
    """Joining files repeats their header, and a spreadsheet often ends in a row of sums.

    `column` is any one that the table has. Only the rows that have its name there are looked at.
    """
    frame, cells = table.frame, Columns([table])[column]
    is_header = (cells.texts.map(folded) == folded(column)).to_numpy(bool)[cells.codes]
    for row in np.flatnonzero(is_header):  # one cell is not enough, as a class may have that name
        names = sum(folded(str(cell)) == folded(name) for name, cell in frame.iloc[row].items())
        is_header[row] = names >= min(2, frame.shape[1])
    # Totals may be followed by empty rows and by footnotes, which fill one cell.
    end = np.flatnonzero(~is_header)[-_MOST_FOOTNOTES:]
    full_rows = end[filled_cells(frame.iloc[end]).sum(axis=1) > 1]
    is_total = np.zeros(len(frame), bool)
    if len(full_rows):
        last = full_rows[-1]
        is_total[last] = _ends_in_totals(frame[~is_header].loc[: frame.index[last]])
    return {"a repeated header": is_header, "totals": is_total}


def rows_without_an_answer(table: Table, inputs: Collection[str]) -> dict[str, Flags]:
    """For `predict`, whose rows have no label to tell examples from empty rows and footnotes."""
    Columns([table]).require(inputs)
    reasons = headers_and_totals(table, next(iter(inputs)))
    is_filled = filled_cells(table.frame)
    is_blank = ~is_filled[:, table.frame.columns.isin(list(map(table.find, inputs)))].any(axis=1)
    if is_filled.shape[1] > 2:
        is_blank |= ~is_filled[:, 1:].any(axis=1)
    return reasons | {"no input": is_blank & ~reasons["totals"]}


def skip(table: Table, reasons: Mapping[str, Flags]) -> None:
    """Take these rows out of the table, with a remark for each reason."""
    lines, is_kept = table.frame.index, np.ones(len(table.frame), bool)
    for reason, is_skipped in reasons.items():
        if is_skipped.any():
            count, where = counted(is_skipped.sum(), "row"), listed(lines[is_skipped], 3)
            table.remarks.append(f"Skipped {count} ({lines.name} {where}) with {reason}.")
            is_kept &= ~is_skipped
    table.frame = table.frame[is_kept]


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    """Whether the last row alone has a word such as `Total`, or holds the sums of the others."""
    if len(frame) < 3:
        return False
    above, last = frame.iloc[:-1], frame.iloc[-1].astype(str)
    for name, word in last[last.str.fullmatch(TOTAL).fillna(False)].items():
        # Further right, `average` may well be a category that no other row happens to have.
        is_a_title = "total" in word.lower() or name == frame.columns[0]
        if is_a_title and not (above[name].astype(str) == word).any():
            return True
    totals = pd.to_numeric(last, errors="coerce").dropna()
    for name, total in totals[totals != 0].items():
        numbers = pd.to_numeric(above[name], errors="coerce")
        if (numbers != 0).sum() < 4 or not np.isclose(numbers.sum(), total, rtol=1e-3):
            return False
    return bool((totals != 0).any())


def skip_unlabelled(tables: Sequence[Table], label: str, is_exact: bool) -> None:
    for table in tables:
        cells = Columns([table])[label]
        skip(table, {f"no {label}": ~is_named(cells, is_exact)[cells.codes]})
    if not any(len(table.frame) for table in tables):
        raise DataError(f"{tables[0].source} has no row with a {label}", columns=[label])
