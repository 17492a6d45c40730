"""A DataFrame that stands in for a table's file."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from platformdirs import user_cache_path

from clients.data.examples import Indices
from clients.data.names import listed
from clients.data.options import ReadOptions
from clients.errors import DataError
from clients.tables import labels
from clients.tables.cells import Cells
from clients.tables.columns import looks_like_id, why_no_input
from clients.tables.files import LEFT_OUT, Table, table_of
from clients.tables.rows import Columns
from clients.tables.skipping import headers_and_totals


def copies_folder() -> Path:
    """Each copy has a folder of its own in here."""
    return user_cache_path("hedgerow") / "frames"


def stored_frame(frame: pd.DataFrame, runs: Sequence[ReadOptions]) -> Path:
    """A copy in the user's cache, from which Flower's processes and a later `resume` read it.

    It lacks the cells of each column that none of the `runs` learns from. The column's name stays,
    so that a run can check its settings. Of ids and groups it keeps only which rows share one.
    """
    table = table_of(frame, "the DataFrame")
    if unknown := [name for run in runs for name in run.drop if not table.find(name)]:
        raise DataError(
            f"data.drop: the DataFrame has no {unknown[0]!r}, but {listed(table.frame, 60)}"
        )
    frame, left_out = table.frame.reset_index(drop=True), {}
    is_total = np.zeros(len(frame), bool)
    if label := table.find(runs[0].label or "label"):
        is_total = headers_and_totals(table, label)["totals"]
    examples = Columns([Table(table.source, table.frame[~is_total])])
    groups = {run.group: _groups(examples, run.group) for run in runs}
    for name in table.frame:
        roles = {_role(table, name, run) for run in runs}
        if "needed" in roles:
            continue
        if "unnamed" in roles:
            reasons = [why_no_input(examples[name], True, each) for each in groups.values()]
            if not all(reasons):
                continue
            left_out[name] = reasons[0]
        texts = frame[name].astype("string")
        stand_ins = pd.Series(index=frame.index, dtype="string")
        if "group" in roles or looks_like_id(name):
            is_exact = any(name in map(table.find, run.categorical) for run in runs)
            cells = Cells(name, texts)
            stand_ins[:] = labels.numbered(cells, "group", is_exact)[1].astype(str)
            stand_ins = stand_ins.where(labels.is_named(cells, is_exact)[cells.codes])
        # The word `Total` is how the run finds a row of totals.
        frame[name] = stand_ins.mask(is_total & texts.notna(), "Total")
    frame.attrs = {LEFT_OUT: left_out}
    return _written(frame)


def _groups(columns: Columns, name: str | None) -> Indices | None:
    if not (name and columns.tables[0].find(name)):
        return None
    return labels.numbered(columns[name], "group", is_exact=False)[1]


def _role(table: Table, name: str, run: ReadOptions) -> str:
    """What a run's settings say about this column."""
    if name in map(table.find, (run.label or "label", run.client, run.time)):
        return "needed"
    if name == table.find(run.group):
        return "group"
    if name in map(table.find, run.drop):
        return "dropped"
    return "needed" if name in map(table.find, run.categorical) else "unnamed"


def _written(frame: pd.DataFrame) -> Path:
    mixed = [name for name, column in frame.items() if column.dtype == object]
    content = frame.astype(dict.fromkeys(mixed, "string")).to_parquet()
    folder = copies_folder() / hashlib.sha256(content).hexdigest()[:16]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (file := folder / "dataframe.parquet").exists() or file.stat().st_size != len(content):
        file.write_bytes(content)
    return file
