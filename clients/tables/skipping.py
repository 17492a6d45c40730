"""Rows that are no examples. Each kind is taken out of its table, and counted in a remark."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from clients.data.names import counted, folded, listed
from clients.errors import DataError
from clients.tables.cells import Flags
from clients.tables.files import Table
from clients.tables.labels import is_named
from clients.tables.rows import Columns

_SUMMARY = r"(grand |sub-?)?totals?|sum|mean|average"


def skip_headers_and_totals(table: Table, label: str) -> None:
    """Joining files repeats their header, and a spreadsheet often ends in a row of sums."""
    frame = table.frame
    if not len(frame):
        return
    cells = Columns([table])[label]
    is_header = (cells.texts.map(folded) == folded(label)).to_numpy(bool)[cells.codes]
    for row in np.flatnonzero(is_header):  # a class may be called as its column is
        is_header[row] = sum(folded(str(frame[n].iloc[row])) == folded(n) for n in frame) > 1
    is_total = np.zeros(len(frame), bool)
    is_total[-1] = _ends_in_totals(frame[~is_header])
    for skipped, why in ((is_header, "a repeated header"), (is_total, "totals")):
        if skipped.any():
            table.remarks.append(f"Skipped {_counted(frame.index, skipped)} with {why}.")
    table.frame = frame[~is_header & ~is_total]


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    if len(frame) < 5:
        return False
    last = frame.iloc[-1].astype(str).str.strip(" :").str.lower()
    for name in last.index[last.str.fullmatch(_SUMMARY).fillna(False)]:
        if (frame[name].astype(str) == str(frame[name].iloc[-1])).sum() == 1:
            return True
    totals = pd.to_numeric(last, errors="coerce").dropna()
    for name, total in totals[totals != 0].items():
        above = pd.to_numeric(frame[name].iloc[:-1], errors="coerce")
        if (above != 0).sum() < 4 or not np.isclose(above.sum(), total, rtol=1e-3):
            return False
    return bool((totals != 0).any())


def keep_labelled(tables: Sequence[Table], label: str, is_exact: bool, remarks: list[str]) -> None:
    cells = Columns(tables)[label]
    is_labelled = is_named(cells, is_exact)[cells.codes]
    if not is_labelled.any():
        raise DataError(f"{tables[0].source} has no row with a {label}")
    ends = np.cumsum([len(table.frame) for table in tables])
    for table, kept in zip(tables, np.split(is_labelled, ends[:-1]), strict=True):
        if not kept.all():
            where = f" of {table.source}" if len(tables) > 1 else ""
            remarks.append(f"Skipped {_counted(table.frame.index, ~kept)}{where} with no {label}.")
            table.frame = table.frame[kept]


def _counted(index: pd.Index, chosen: Flags) -> str:
    return f"{counted(chosen.sum(), 'row')} ({index.name} {listed(index[chosen], 3)})"
