"""Rows that are no examples. A run and `predict` skip the same ones, and name them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from clients.data.names import counted, folded, listed
from clients.data.reading import MISSING
from clients.errors import DataError
from clients.tables.cells import Flags
from clients.tables.files import Table, filled_cells
from clients.tables.labels import is_named
from clients.tables.rows import Columns
from clients.tables.spec import TableSpec

_TOTAL = r"(?i)\s*((grand |sub-?)?totals?|sum|mean|average)[ :]*"
_TOTAL_IN_A_TITLE = r"(?i)\b(?:(?:sub)?totals?|sum|mean|average)\b"
_MOST_FOOTNOTES = 10
_FEWEST_TERMS = 4


def headers_and_totals(table: Table, column: str) -> dict[str, Flags]:
    """Joining files repeats their header, and a spreadsheet often has rows of sums.

    `column` is any one that the table has. Only the rows that have its name there are looked at.
    """
    frame, cells = table.frame, Columns([table])[column]
    is_header = (cells.texts.map(folded) == folded(column)).to_numpy(bool)[cells.codes]
    for row in np.flatnonzero(is_header):  # one cell is not enough, as a class may have that name
        names = sum(folded(str(cell)) == folded(name) for name, cell in frame.iloc[row].items())
        is_header[row] = names >= min(2, frame.shape[1])
    is_total = np.zeros(len(frame), bool)
    is_total[~is_header] = _titled_totals(frame[~is_header])
    # Totals may be followed by empty rows and by footnotes, which fill one cell.
    is_other = ~is_header & ~is_total
    end = np.flatnonzero(is_other)[-_MOST_FOOTNOTES:]
    full_rows = end[filled_cells(frame.iloc[end]).sum(axis=1) > 1]
    if len(full_rows):
        last = full_rows[-1]
        is_total[last] = _ends_in_totals(frame[is_other].loc[: frame.index[last]])
    return {"a repeated header": is_header, "totals": is_total}


def _titled_totals(frame: pd.DataFrame) -> Flags:
    """Rows with a title such as `Subtotal` or `North total`, wherever they stand.

    `subtotal` and `average` can be real categories too. So every row with the title must either
    lack a third of the cells that other rows have, or hold the sums of the rows above it.
    """
    is_total, is_filled = np.zeros(len(frame), bool), None
    for _, column in frame.select_dtypes(exclude=["number", "bool", "datetime"]).items():
        texts = column.astype("string").fillna("")
        has_title = texts.str.contains(_TOTAL_IN_A_TITLE).to_numpy(bool)
        if not has_title.any():
            continue
        if is_filled is None:
            is_filled = filled_cells(frame)
        others = is_filled[~has_title & (is_filled.sum(axis=1) > 1)]
        is_usual = others.sum(axis=0) > len(others) / 2
        is_sparse = (~is_filled & is_usual).sum(axis=1) >= max(2, is_usual.sum() / 3)
        rows = np.flatnonzero(has_title)
        start_of = dict(zip(rows, np.r_[0, rows[:-1] + 1], strict=True))
        for _, alike in pd.Series(rows).groupby(texts.to_numpy()[rows]):
            if all(is_sparse[n] or _ends_in_sums(frame.iloc[start_of[n] : n + 1]) for n in alike):
                is_total[alike] = True
    return is_total


def rows_without_an_answer(table: Table, spec: TableSpec, label: str) -> dict[str, Flags]:
    """For `predict`, where a missing label does not tell examples from totals and footnotes."""
    Columns([table]).require(spec.reading.kinds)
    reasons = headers_and_totals(table, next(iter(spec.reading.kinds)))
    if table.find(label):
        reasons["totals"] |= _unlabelled_sums(table, label)
    is_blank = _has_too_few_inputs(table, spec)
    if table.frame.shape[1] > 2:  # a footnote fills only the first cell
        is_blank |= ~filled_cells(table.frame.iloc[:, 1:]).any(axis=1)
    return reasons | {"too few inputs": is_blank & ~reasons["totals"]}


def _unlabelled_sums(table: Table, label: str) -> Flags:
    """Rows with no label that hold the sums of the labelled rows just above, under any title."""
    cells, is_total = Columns([table])[label], np.zeros(len(table.frame), bool)
    start = 0
    for row in np.flatnonzero(~cells.is_filled[cells.codes]).tolist():
        if row - start >= _FEWEST_TERMS:
            is_total[row] = _ends_in_sums(table.frame.iloc[start : row + 1])
        start = row + 1
    return is_total


def _has_too_few_inputs(table: Table, spec: TableSpec) -> Flags:
    """Rows with under a quarter of the usual number of inputs.

    Some tables are mostly gaps. So the usual number is that of this table's middle row, or that
    of the columns that the run had no gaps in, whichever is larger.
    """
    counts = np.zeros(len(table.frame), int)
    for name in spec.reading.kinds:
        texts = table.frame[table.find(name)].astype("string").fillna("")
        counts += ~texts.str.strip().str.lower().isin(MISSING).to_numpy(bool)
    middle = np.median(counts) if len(counts) else 0
    usual = max(1, middle, sum(not column.flags_missing for column in spec.columns))
    return counts < usual / 4


def skip(table: Table, reasons: Mapping[str, Flags], lines: pd.Index | None = None) -> None:
    """Take these rows out of the table, with a remark for each reason.

    The remarks number the rows as `lines` does, or else as the file does.
    """
    if lines is None:
        lines = table.frame.index
    is_kept = np.ones(len(table.frame), bool)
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
    for name, word in last[last.str.fullmatch(_TOTAL).fillna(False)].items():
        # Further right, `average` may well be a category that no other row happens to have.
        is_a_title = "total" in word.lower() or name == frame.columns[0]
        if is_a_title and not (above[name].astype(str) == word).any():
            return True
    return _ends_in_sums(frame)


def _ends_in_sums(frame: pd.DataFrame) -> bool:
    """Whether each number in the last row is its column's sum, and one sums four or more."""
    totals = pd.to_numeric(frame.iloc[-1].astype(str), errors="coerce").dropna()
    most_terms = 0
    for name, total in totals[totals != 0].items():
        numbers = pd.to_numeric(frame[name].iloc[:-1], errors="coerce").dropna()
        if not np.isclose(numbers.sum(), total, rtol=1e-3):
            return False
        most_terms = max(most_terms, (numbers != 0).sum())
    return bool(most_terms >= _FEWEST_TERMS)


def skip_unlabelled(tables: Sequence[Table], label: str, is_exact: bool) -> None:
    for table in tables:
        cells = Columns([table])[label]
        skip(table, {f"no {label}": ~is_named(cells, is_exact)[cells.codes]})
    if not any(len(table.frame) for table in tables):
        raise DataError(f"{tables[0].source} has no row with a {label}", columns=[label])
