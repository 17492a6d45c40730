"""Tables as a data set. Each row and column is either used, or named in a remark."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from clients.data.examples import DataSet, Examples, Indices
from clients.data.names import folded, listed, refuse_if_not_text
from clients.data.options import ReadOptions
from clients.data.reading import Reading
from clients.errors import DataError
from clients.tables import labels
from clients.tables.cells import Floats
from clients.tables.columns import is_repeating_id, kind_of, looks_like_id, why_no_input
from clients.tables.files import WORKBOOKS, Table, read_table
from clients.tables.folders import TableFile
from clients.tables.rows import Columns
from clients.tables.skipping import keep_labelled, skip_headers_and_totals


def read_tables(files: Sequence[TableFile], options: ReadOptions) -> DataSet:
    remarks: list[str] = []
    label = options.label or "label"
    tables = _opened(files, options, remarks)
    is_exact = _is_categorical(label, options)
    if not (is_exact or _is_format_2(options)):
        labels.refuse_doubtful_classes(Columns(list(tables.values()))[label])
    keep_labelled(list(tables.values()), label, is_exact, remarks)
    everything = Columns(list(tables.values()))
    classes, targets, merged = labels.numbered(everything[label], "class", is_exact)
    if not options.reading or (options.is_whole and not _is_format_2(options)):
        labels.refuse_quantity(everything[label], targets, is_exact)
    reading, unused = _reading(everything, options, remarks)
    rows, reading = everything.rows(reading, options.decimal)

    split = np.repeat([file.split for file in tables], [len(t.frame) for t in tables.values()])
    train, validation, test = (
        Examples(rows, targets)[split == name] for name in ("train", "validation", "test")
    )
    training = {file: table for file, table in tables.items() if file.split == "train"}
    clients, owners = _clients(training, options, remarks)
    return DataSet(
        train=train,
        validation=validation or None,
        test=test or None,
        classes=classes,
        owners=owners,
        clients=clients,
        groups=_groups(tables, options),
        times=_times(Columns(list(training.values())), options),
        reading=reading,
        unused_columns=unused,
        remarks=[*remarks, *merged],
    )


def _is_categorical(name: str, options: ReadOptions) -> bool:
    return folded(name) in map(folded, options.categorical)


def _is_format_2(options: ReadOptions) -> bool:
    """A stored run keeps the classes and clients that it began with, however doubtful."""
    return bool(options.reading and options.reading.is_format_2)


def _opened(
    files: Sequence[TableFile], options: ReadOptions, remarks: list[str]
) -> dict[TableFile, Table]:
    used, label = [file for file in files if file.split], options.label or "label"
    if options.is_whole and "train" not in (file.split for file in used):
        raise DataError(
            f"none of {listed(file.path.name for file in files)} is called train. Name the tables "
            "train, val and test, or put one for each client into clients/"
        )
    if unused := [file.path.name for file in files if not file.split]:
        remarks.append(f"Left out, since their names give no split: {listed(unused)}.")
    tables: dict[TableFile, Table] = {}
    for file in used:
        refuse_if_not_text(file.path)
        table = read_table(file.path, options, [label])
        if not table.find(label) and file.split == "test" and len(used) > 1:
            remarks.append(f"Left out, since it has no column {label!r}: {file.path.name}.")
            continue
        needed = [("label", label)]
        if file.split == "train" and options.is_whole:
            needed += [(key, getattr(options, key)) for key in ("client", "group", "time")]
        for setting, name in needed:
            if name and not table.find(name):
                raise DataError(
                    f"{file.path} has no column {name!r}. Set data.{setting} to one of: "
                    f"{listed(table.frame, 60)}"
                )
        skip_headers_and_totals(table, label)
        remarks += [r if len(used) == 1 else f"{file.path.name}: {r}" for r in table.remarks]
        tables[file] = table
    return tables


def _reading(
    columns: Columns, options: ReadOptions, remarks: list[str]
) -> tuple[Reading, list[str]]:
    """Which columns are inputs, and those that only the reading in `options` keeps from it."""
    first = columns.tables[0]
    roles = (options.label or "label", options.client, options.group, *options.drop)
    taken = {folded(name) for name in roles if name}
    candidates = [name for name in first.frame if folded(name) not in taken]
    known = taken | set(map(folded, candidates))
    for table in columns.tables[1:]:
        if extra := [name for name in table.frame if folded(name) not in known]:
            file = Path(table.source).name
            remarks.append(f"Not used, since only {file} has them: {listed(extra)}.")
    if options.reading:
        return _as_before(options.reading, Columns([first]), candidates, options, remarks)

    for setting in ("drop", "categorical"):
        for name in getattr(options, setting):
            if not any(table.find(name) for table in columns.tables):
                raise DataError(
                    f"data.{setting}: {first.source} has no {name!r}, but {listed(first.frame, 60)}"
                )
    inputs = _inputs_among(candidates, columns, options, remarks)
    if not inputs:
        raise DataError(f"{first.source} has no column to learn from. {' '.join(remarks)}")
    kinds = {name: kind_of(columns[name], _is_categorical(name, options)) for name in inputs}
    for name in first.frame if not options.group else ():
        is_spare = name not in inputs and name != first.find(options.client)
        if is_spare and looks_like_id(name) and is_repeating_id(Columns([first])[name]):
            remarks.append(
                f"Column {name!r} is an id that repeats. If it marks the rows of one person, set "
                f"data.group: {name}. Else they fall into several splits, and flatter the accuracy."
            )
    return Reading(kinds=kinds), []


def _inputs_among(
    candidates: list[str], columns: Columns, options: ReadOptions, remarks: list[str]
) -> list[str]:
    inputs, left_out = [], []
    for name in candidates:
        if not all(table.find(name) for table in columns.tables) and looks_like_id(name):
            why: str | None = "is an id"
        elif _is_categorical(name, options):
            why = None
        else:
            why = why_no_input(columns[name], options.is_whole)
        if why == "is empty" and columns.tables[0].source.lower().endswith(WORKBOOKS):
            raise DataError(
                f"column {name!r} of {columns.tables[0].source} is empty. If it holds formulas, "
                "save the workbook with a program that computes them. Or add it to data.drop"
            )
        if why:
            left_out.append(f"{name!r} {why}")
        else:
            inputs.append(name)
    if left_out:
        remarks.append(
            f"Left out of the inputs: {listed(left_out, 30)}. data.categorical keeps codes in."
        )
    return inputs


def _as_before(
    reading: Reading,
    first: Columns,
    candidates: list[str],
    options: ReadOptions,
    remarks: list[str],
) -> tuple[Reading, list[str]]:
    """The same reading, with the columns in this table's order and spelling."""
    first.require(reading.kinds)
    kinds = {folded(name): kind for name, kind in reading.kinds.items()}
    if dropped := [name for name in reading.kinds if folded(name) not in map(folded, candidates)]:
        raise DataError(f"the model reads {listed(dropped)}, which must therefore stay an input")
    extra = [name for name in candidates if folded(name) not in kinds]
    if unused := _inputs_among(extra, first, options, remarks):
        remarks.append(f"Not used, since the model does not read them: {listed(unused, 30)}.")
    own = {name: kinds[folded(name)] for name in candidates if name not in extra}
    return reading.model_copy(update={"kinds": own}), unused


def _clients(
    training: dict[TableFile, Table], options: ReadOptions, remarks: list[str]
) -> tuple[list[str], Indices | None]:
    if options.client and options.is_whole:
        name, tables = options.client, list(training.values())
        is_exact = _is_categorical(name, options)
    elif any(file.client for file in training):
        name, is_exact = "client", True
        tables = [
            Table(table.source, pd.DataFrame({name: file.client}, table.frame.index))
            for file, table in training.items()
        ]
    else:
        return [], None
    cells = Columns(tables)[name]
    labels.refuse_nameless(cells, "client", is_exact or _is_format_2(options))
    clients, owners, merged = labels.numbered(cells, "client", is_exact)
    remarks += merged
    return clients, owners


def _groups(tables: dict[TableFile, Table], options: ReadOptions) -> Indices | None:
    """The group of each training row. No group may be in two of the data's own splits."""
    name = options.group
    grouped = {file: table for file, table in tables.items() if table.find(name)}
    if not (name and grouped):
        return None
    cells, is_exact = Columns(list(grouped.values()))[name], _is_categorical(name, options)
    labels.refuse_nameless(cells, "group", is_exact)
    groups = labels.numbered(cells, "group", is_exact)[1]
    split = np.repeat([file.split for file in grouped], [len(t.frame) for t in grouped.values()])
    if count := (pd.Series(split).groupby(groups).nunique() > 1).sum():
        raise DataError(
            f"{count:,} values of {name!r} have rows in more than one of the tables train, val "
            "and test. Move the rows of each into one table, or give all rows as a single table"
        )
    return groups[split == "train"]


def _times(training: Columns, options: ReadOptions) -> Floats | None:
    name = options.time
    if not (name and training.tables and training.tables[0].find(name)):
        return None
    cells = training[name]
    labels.refuse_nameless(cells, "time", is_exact=False)
    earlier = options.reading or Reading(kinds={})
    kinds = {name: "dates" if cells.is_date.any() else "numbers"}
    return training.rows(earlier.model_copy(update={"kinds": kinds}), options.decimal)[0][name]
