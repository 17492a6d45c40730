"""Tables as a data set. Each row and column is either used, or named in a remark."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from clients.data.examples import DataSet, Examples, Indices
from clients.data.names import folded, listed, refuse_if_not_text
from clients.data.options import ReadOptions
from clients.data.reading import FEW_VALUES, GROUP_FIELD, Reading
from clients.errors import DataError
from clients.tables import labels
from clients.tables.cells import Cells, Floats
from clients.tables.columns import (
    is_repeating_id,
    kind_of,
    looks_like_id,
    may_number_people,
    why_no_input,
)
from clients.tables.files import WORKBOOKS, Table, read_table
from clients.tables.folders import TableFile
from clients.tables.labels import Places
from clients.tables.rows import Columns
from clients.tables.skipping import headers_and_totals, skip, skip_unlabelled
from clients.tables.suspects import sentinel_remarks

_MANY_CODES = 50


def read_tables(files: Sequence[TableFile], options: ReadOptions) -> DataSet:
    remarks: list[str] = []
    tables = _opened(files, options, remarks)
    columns = Columns(list(tables.values()))
    training = {file: table for file, table in tables.items() if file.split == "train"}
    splits = np.repeat([str(file.split) for file in tables], [len(t.frame) for t in columns.tables])
    clients, owners = _clients(training, options, remarks)
    places = splits.astype(object)  # a training row's client if it has one, and else its split
    if owners is not None:
        places[splits == "train"] = np.array(clients, object)[owners]
    classes, targets = _classes(columns, splits, places, options, remarks)
    groups = _groups(columns, splits, places, options, remarks)
    reading, unused = _reading(columns, groups, options, remarks)
    rows, reading = columns.rows(reading, options.decimal, groups)
    remarks += sentinel_remarks(rows)
    train, validation, test = (
        Examples(rows, targets)[splits == name] for name in ("train", "validation", "test")
    )
    has_groups = groups is not None and all(t.find(options.group) for t in training.values())
    return DataSet(
        train=train,
        validation=validation or None,
        test=test or None,
        classes=classes,
        owners=owners,
        clients=clients,
        groups=train.inputs[GROUP_FIELD] if has_groups else None,
        times=_times(Columns(list(training.values())), options),
        reading=reading,
        unused_columns=unused,
        remarks=remarks,
    )


def _is_categorical(name: str, options: ReadOptions) -> bool:
    return folded(name) in map(folded, options.categorical)


def _is_format_2(options: ReadOptions) -> bool:
    """A stored run keeps the rows, classes and clients that it began with, however doubtful."""
    return bool(options.reading and options.reading.is_format_2)


def _opened(
    files: Sequence[TableFile], options: ReadOptions, remarks: list[str]
) -> dict[TableFile, Table]:
    """The tables, with only those rows that are examples."""
    used = [file for file in files if file.split]
    label = options.label or "label"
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
                    f"{listed(table.frame, 60)}",
                    columns=[name],
                )
        if not _is_format_2(options):
            skip(table, headers_and_totals(table, label))
        tables[file] = table
    is_exact = _is_categorical(label, options)
    if not (is_exact or _is_format_2(options)):
        labels.refuse_doubtful_classes(Columns(list(tables.values()))[label])
    skip_unlabelled(list(tables.values()), label, is_exact)
    for file, table in tables.items():
        prefix = f"{file.path.name}: " if len(used) > 1 else ""
        remarks += [prefix + remark for remark in table.remarks]
    return tables


def _classes(
    columns: Columns, splits: Places, places: Places, options: ReadOptions, remarks: list[str]
) -> tuple[list[str], Indices]:
    """The names of the classes, and each row's label."""
    cells = columns[options.label or "label"]
    is_exact = _is_categorical(cells.name, options)
    classes, targets, merged = labels.numbered(cells, "class", is_exact)
    remarks += merged
    is_site = options.reading and not options.is_whole  # the server has chosen the classes
    if is_site or _is_format_2(options):
        return classes, targets
    labels.refuse_quantity(cells, targets, is_exact)
    if not is_exact:
        is_training = splits == "train"
        at_clients, clients = targets[is_training], places[is_training]
        labels.refuse_separate_classes(cells, classes, at_clients, clients)
        labels.refuse_separate_classes(cells, classes, targets, splits)
        remarks += labels.lone_class_remarks(classes, at_clients, clients)
    return classes, targets


def _reading(
    columns: Columns, groups: Indices | None, options: ReadOptions, remarks: list[str]
) -> tuple[Reading, list[str]]:
    """How each input column is read, and the columns that an earlier reading has no place for."""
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
        groups = None if groups is None else groups[: len(first.frame)]
        return _as_before(options.reading, Columns([first]), groups, candidates, options, remarks)

    for setting in ("drop", "categorical"):
        for name in getattr(options, setting):
            if not any(table.find(name) for table in columns.tables):
                raise DataError(
                    f"data.{setting}: {first.source} has no {name!r}, "
                    f"but {listed(first.frame, 60)}",
                    columns=[name],
                )
    candidates = [_usual_spelling(name, columns) for name in candidates]
    inputs = _inputs_among(candidates, columns, groups, options, remarks)
    if not inputs:
        raise DataError(f"{first.source} has no column to learn from. {' '.join(remarks)}")
    kinds = {name: kind_of(columns[name], _is_categorical(name, options)) for name in inputs}
    reading = Reading(kinds=kinds)
    remarks += _advice(columns, reading, groups, options)
    return reading, []


def _usual_spelling(name: str, columns: Columns) -> str:
    """The one that most tables have. Sites' files come first, so a tie goes to the last table."""
    spellings = Counter(filter(None, (table.find(name) for table in reversed(columns.tables))))
    return spellings.most_common(1)[0][0]


def _advice(
    columns: Columns, reading: Reading, groups: Indices | None, options: ReadOptions
) -> Iterator[str]:
    many_valued = [
        name
        for name, kind in reading.kinds.items()
        if kind.endswith("categories")
        and not _is_categorical(name, options)
        and len(set(columns[name].categories(".")) - {""}) > FEW_VALUES
    ]
    if many_valued:
        yield (
            f"Read as many categories with no order: {listed(many_valued, 30)}. If a column names "
            "people, add it to data.drop."
        )
    numeric = [name for name, kind in reading.kinds.items() if kind == "numbers"]
    if serial := [name for name in numeric if may_number_people(columns[name], groups)]:
        yield (
            f"Read as measurements, though all their numbers have one width: {listed(serial, 30)}. "
            "If a column numbers people or accounts, add it to data.drop."
        )
    for name in reading.kinds:
        if _is_categorical(name, options) and (n := columns[name].is_number.sum()) > _MANY_CODES:
            yield (
                f"data.categorical turns the {n:,} different numbers of {name!r} into categories "
                "with no order. If they are measurements, take the column out of that setting."
            )
    if options.group:
        return
    first = Columns(columns.tables[:1])
    for name in filter(looks_like_id, first.tables[0].frame):
        is_used = name in map(first.tables[0].find, (*reading.kinds, options.client))
        if not is_used and is_repeating_id(first[name]):
            yield (
                f"Column {name!r} is an id that repeats. If it marks the rows of one person, set "
                f"data.group: {name}. Else they fall into several splits, and flatter the accuracy."
            )


def _inputs_among(
    candidates: list[str],
    columns: Columns,
    groups: Indices | None,
    options: ReadOptions,
    remarks: list[str],
) -> list[str]:
    inputs, left_out = [], {}
    for name in candidates:
        if name in columns.tables[0].left_out:
            why: str | None = columns.tables[0].left_out[name]
        elif not all(table.find(name) for table in columns.tables) and looks_like_id(name):
            why = "is an id"
        elif _is_categorical(name, options):
            why = None
        else:
            if options.is_whole:
                _refuse_empty_in_workbook(columns[name], columns.tables[0].source)
            why = why_no_input(columns[name], options.is_whole, groups)
        if why:
            left_out[name] = why
        else:
            inputs.append(name)
    if left_out:
        reasons = listed((f"{name!r} {why}" for name, why in left_out.items()), 30)
        remark = f"Left out of the inputs: {reasons}. data.categorical keeps one in as categories."
        if not options.group:
            remark += " If one marks the rows of a person, make it data.group."
        remarks.append(remark)
    return inputs


def _refuse_empty_in_workbook(cells: Cells, source: str) -> None:
    if source.lower().endswith(WORKBOOKS) and not cells.is_filled.any():
        raise DataError(
            f"column {cells.name!r} of {source} is empty. If it holds formulas, "
            "save the workbook with a program that computes them. Or add it to data.drop",
            columns=[cells.name],
        )


def _as_before(
    reading: Reading,
    first: Columns,
    groups: Indices | None,
    candidates: list[str],
    options: ReadOptions,
    remarks: list[str],
) -> tuple[Reading, list[str]]:
    """The same reading, with the columns in this table's order and spelling."""
    first.require(reading.kinds)
    kinds = {folded(name): kind for name, kind in reading.kinds.items()}
    if dropped := [name for name in reading.kinds if folded(name) not in map(folded, candidates)]:
        raise DataError(
            f"the model reads {listed(dropped)}, which must therefore stay an input",
            columns=dropped,
        )
    if emptied := [name for name in first.tables[0].left_out if folded(name) in kinds]:
        raise DataError(
            f"the model reads {listed(emptied)}, which would be left out of the DataFrame's "
            "copy. Keep it in with data.categorical"
        )
    extra = [name for name in candidates if folded(name) not in kinds]
    if unused := _inputs_among(extra, first, groups, options, remarks):
        remarks.append(f"Not used, since the model does not read them: {listed(unused, 30)}.")
    own = {name: kinds[folded(name)] for name in candidates if name not in extra}
    return reading.model_copy(update={"kinds": own}), unused


def _clients(
    training: dict[TableFile, Table], options: ReadOptions, remarks: list[str]
) -> tuple[list[str], Indices | None]:
    """The names of the clients, and the owner of each training row."""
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


def _groups(
    columns: Columns, splits: Places, places: Places, options: ReadOptions, remarks: list[str]
) -> Indices | None:
    """Each row's group. The rows of tables that lack the column all count as one group, -1."""
    if not (name := options.group):
        return None
    groups = np.full(len(splits), -1)
    if not (tables := [table for table in columns.tables if table.find(name)]):
        return groups
    cells, is_exact = Columns(tables)[name], _is_categorical(name, options)
    labels.refuse_nameless(cells, "group", is_exact)
    is_known = np.concatenate([np.full(len(t.frame), bool(t.find(name))) for t in columns.tables])
    groups[is_known] = labels.numbered(cells, "group", is_exact)[1]
    is_training = splits == "train"
    if not is_exact:
        labels.refuse_reused_ids(cells, groups[is_training], places[is_training])
    if count := _groups_in_several(splits[is_known], groups[is_known]):
        raise DataError(
            f"{count:,} values of {name!r} have rows in more than one of the tables train, val "
            "and test. Move the rows of each into one table, or give all rows as a single table",
            columns=[name],
        )
    if count := _groups_in_several(places[is_training], groups[is_training]):
        remarks.append(f"{count:,} values of {name!r} are at several clients, so in no local test.")
    return groups


def _groups_in_several(places: Places, groups: Indices) -> int:
    return int((pd.Series(places).groupby(groups).nunique() > 1).sum())


def _times(training: Columns, options: ReadOptions) -> Floats | None:
    name = options.time
    if not (name and training.tables and training.tables[0].find(name)):
        return None
    cells = training[name]
    labels.refuse_nameless(cells, "time", is_exact=False)
    earlier = options.reading or Reading(kinds={})
    kinds = {name: "dates" if cells.is_date.any() else "numbers"}
    return training.rows(earlier.model_copy(update={"kinds": kinds}), options.decimal)[0][name]
