"""A table, or a folder of them, as a data set."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from clients.data.examples import DataSet, Examples
from clients.data.image_files import EXTENSIONS
from clients.data.names import (
    folded,
    listed,
    merge_remarks,
    naturally,
    refuse_if_not_text,
    role_of_eval,
    split_named,
    unify,
)
from clients.data.npz import MAX_CLASSES
from clients.data.options import ReadOptions
from clients.errors import DataError
from clients.tables.files import MISSING, is_table, read_frame

if TYPE_CHECKING:
    import pandas as pd

_SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class TableFile:
    path: Path
    split: str | None
    """None for a file whose name gives it no role."""
    client: str | None = None


def table_files(path: Path) -> list[TableFile]:
    """Empty unless `path` is a table, or a folder with tables and no images."""
    if not path.is_dir():
        return [TableFile(path, "train")] if is_table(path) else []

    def visible(folder: Path) -> list[Path]:
        return sorted(folder.glob("[!.~]*"), key=lambda entry: naturally(entry.name))

    entries = [entry for entry in visible(path) if entry.name != "runs"]
    sites = [file for e in entries if e.name.lower() == "clients" for file in visible(e)]
    files = [TableFile(file, "train", file.stem) for file in sites if is_table(file)]
    tables = [entry for entry in entries if is_table(entry)]
    roles = [_role(table) if len(tables) > 1 or files else "train" for table in tables]
    nested = (file for folder in entries for file in folder.rglob("*.*"))
    if tables and not files and any(EXTENSIONS.fullmatch(file.suffix) for file in nested):
        return []  # lists of labels beside folders of images
    roles = [role_of_eval(roles) if role == "eval" else role for role in roles]
    return [*files, *map(TableFile, tables, roles)]


def read_tables(files: Sequence[TableFile], options: ReadOptions) -> DataSet:
    import pandas as pd

    from clients.tables.cells import as_names, as_rows, filled_rows

    used = [file for file in files if file.split]
    if options.is_whole and "train" not in (file.split for file in used):
        raise DataError(
            f"none of {listed(file.path.name for file in files)} is called train. Name the tables "
            "train, val and test, or put one for each client into clients/"
        )
    unused = [file.path.name for file in files if not file.split]
    remarks = [f"Left out, since their names give no split: {listed(unused)}."] * bool(unused)
    frames: list[pd.DataFrame] = []
    label, labels, owners, splits = options.label or "label", [], [], []
    for file in used:
        refuse_if_not_text(file.path)
        frame, said = read_frame(file.path, options, [label], [label, options.client or ""])
        frame = filled_rows(frame)
        names = {folded(name): name for name in frame}
        if folded(label) not in names and file.split == "test" and len(used) > 1:
            remarks.append(f"Left out, since it has no column {label!r}: {file.path.name}.")
            continue
        needed = {"label": label}
        if options.client and file.split == "train" and options.is_whole:
            needed["client"] = options.client
        for setting, name in needed.items():
            if folded(name) not in names:
                raise DataError(
                    f"{file.path} has no column {name!r}. Set data.{setting} to one of: "
                    f"{listed(names.values(), 60)}"
                )
        labels.append(as_names(frame[names[folded(label)]]))
        own = frame[names[folded(needed["client"])]] if "client" in needed else None
        owners.append(
            np.full(len(frame), file.client or "", object) if own is None else as_names(own)
        )
        splits.append(np.full(len(frame), _SPLITS.index(file.split or "")))
        frames.append(_features(frame, file.path, frames[0] if frames else None, options, remarks))
        remarks += said

    targets, whose, split = map(np.concatenate, (labels, owners, splits))
    is_labelled = ~pd.Series(targets).str.lower().isin(MISSING).to_numpy()
    if unlabelled := np.sum(~is_labelled):
        remarks.append(f"Skipped {unlabelled:,} rows with no {label}.")
    if not is_labelled.any():
        raise DataError(f"{used[0].path} has no row with a {label}")
    rows = as_rows(pd.concat(frames)[is_labelled], options.decimal)
    split, is_training = split[is_labelled], split[is_labelled] == 0
    classes, numbers = _numbered(targets[is_labelled], "class", remarks)
    if len(classes) > min(MAX_CLASSES, max(20, len(rows) / 3)):
        raise DataError(
            f"{label} has {len(classes):,} values in {len(rows):,} rows, too many for classes. "
            "Hedgerow does no regression: name another data.label, or group the values"
        )
    clients, owner_numbers = _numbered(whose[is_labelled][is_training], "client", remarks)
    if clients != [""] and {"", "?"} & set(clients):
        nameless = np.isin(whose[is_labelled][is_training], ["", "?"])
        raise DataError(
            f"{nameless.sum():,} training rows name no client in {options.client or 'their file'}, "
            f"the first being row {nameless.argmax() + 1}. Fill them in, or remove those rows"
        )
    has_clients = bool(clients and clients != [""])
    train, validation, test = (Examples(rows, numbers)[split == n] for n in range(3))
    return DataSet(
        train=train,
        validation=validation or None,
        test=test or None,
        classes=classes,
        owners=owner_numbers if has_clients else None,
        clients=clients if has_clients else (),
        remarks=remarks,
    )


def _role(table: Path) -> str | None:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", table.stem)
    return next(filter(None, map(split_named, [table.stem, *words])), None)


def _features(
    frame: "pd.DataFrame",
    file: Path,
    first: "pd.DataFrame | None",
    options: ReadOptions,
    remarks: list[str],
) -> "pd.DataFrame":
    """Without the label, the client and what is dropped, and named as in the `first` table."""
    names = {folded(name): name for name in frame}
    unknown = [name for name in options.drop if folded(name) not in names]
    if unknown and first is None and options.is_whole:
        raise DataError(f"data.drop: {file} has no {unknown[0]!r}, but {listed(frame, 60)}")
    for name in (options.label or "label", options.client or "", *options.drop):
        names.pop(folded(name), None)
    wanted = names if first is None else {folded(name): name for name in first}
    if missing := [name for key, name in wanted.items() if key not in names]:
        raise DataError(f"{file} lacks the column {listed(missing)}, which the first table has")
    if extra := [name for key, name in names.items() if key not in wanted]:
        remarks.append(f"Not used, since only {file.name} has them: {listed(extra)}.")
    return frame[[names[key] for key in wanted]].set_axis(list(wanted.values()), axis=1)


def _numbered(
    spellings: NDArray[np.object_], what: str, remarks: list[str]
) -> tuple[list[str], NDArray[np.int64]]:
    """In an order that letter case does not change."""
    unified = unify(spellings)
    remarks += merge_remarks(unified, what)
    names = sorted(set(unified.values()), key=lambda name: naturally(folded(name)))
    position = {name: n for n, name in enumerate(names)}
    numbers = {spelling: position[name] for spelling, name in unified.items()}
    return names, np.fromiter(map(numbers.__getitem__, spellings), np.int64, len(spellings))
