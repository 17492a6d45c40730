"""From the `data` section to a data set, read once for each command."""

import inspect
import threading
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from clients.data import flower_datasets, medical, plugins
from clients.data.examples import NO_EXAMPLES, DataSet, Examples
from clients.data.folders import read_folder
from clients.data.images import ImageSpec
from clients.data.layouts import FolderLayout
from clients.data.npz import read_npz
from clients.data.options import ReadOptions
from clients.data.reading import Reading
from clients.errors import DataError
from clients.tables.files import is_table
from clients.tables.folders import table_files
from fl_app.config.names import DATA_SETS, is_data_code
from fl_app.config.schema import Config, Data
from fl_app.errors import blaming
from strategies.plugins import describe

_SETS_KEPT = 4
_lock = threading.RLock()
_recent: dict[str, DataSet] = {}


def read_options(data: Data, reading: Reading | None = None) -> ReadOptions:
    return ReadOptions(
        reading=reading,
        folder=Path(data.dir),
        ranges=data.range and dict.fromkeys(("float", "integer"), data.range),
        **data.model_dump(include={field.name for field in fields(ReadOptions)}),
    )


def read_source(data: Data, reading: Reading | None = None) -> DataSet:
    if data.name is None:
        return DataSet(train=NO_EXAMPLES, classes=[])
    with blaming("data"):
        return read_data(data.name, read_options(data, reading), data.model_extra)


def read_outliers(config: Config) -> DataSet | None:
    if not (config.outliers and config.outliers.data):
        return None
    with blaming("outliers.data"):
        options = ReadOptions(folder=Path(config.data.dir), subfolders=True)
        return read_data(config.outliers.data, options)


def read_data(
    name: str, options: ReadOptions, arguments: Mapping[str, Any] | None = None
) -> DataSet:
    """`arguments` go to a plug-in. The last few sets are kept, as a sweep's runs share theirs."""
    return _remembered(
        repr((name, options, arguments)),
        lambda: _read(name, options, arguments or {}).with_parts(Examples.shared),
    )


def read_resized(data: Data, spec: ImageSpec) -> DataSet:
    return _remembered(
        repr((data.name, read_options(data), data.model_extra, spec)),
        lambda: read_source(data).with_parts(spec.encode),
    )


def forget_data() -> None:
    """For a process that outlasts a run, whose files may have changed since."""
    with _lock:
        _recent.clear()


def _remembered(key: str, make: Callable[[], DataSet]) -> DataSet:
    with _lock:
        # Taking it out and putting it back makes it the newest entry. The oldest is first.
        _recent[key] = _recent.pop(key) if key in _recent else make()
        while len(_recent) > _SETS_KEPT:
            del _recent[next(iter(_recent))]
        return _recent[key]


def natural_clients(data: Data) -> int:
    """How many clients the data itself names, if it does."""
    if _is_image_folder(data):
        with blaming("data"):
            return len(FolderLayout(Path(data.name or ""), data.subfolders).clients)
    if _is_own(data) or (_is_on_hub(data.name) and data.client):
        return len(read_source(data).clients)
    return 0


def holds_images(data: Data) -> bool:
    if _is_own(data) and not _is_image_folder(data):
        return read_source(data).parts[0].are_images
    if _is_on_hub(data.name):
        return True
    # The tables of a deployment are on other machines, so data.label is the only sign of them.
    return not (data.label or data.name == "nsl-kdd" or is_table(Path(data.name or "")))


def _is_on_hub(name: str | None) -> bool:
    return (name or "").startswith(flower_datasets.PREFIX)


def _is_own(data: Data) -> bool:
    """Whether it is the user's own files or code, and they are on this machine."""
    name = data.name or ""
    is_there = Path(name).is_absolute() and Path(name).exists()
    return is_there or (is_data_code(name) and name not in DATA_SETS.built_in)


def _is_image_folder(data: Data) -> bool:
    path = Path(data.name or "")
    return path.is_absolute() and path.is_dir() and not table_files(path)


def _read(name: str, options: ReadOptions, arguments: Mapping[str, Any]) -> DataSet:
    if _is_on_hub(name):
        if options.group or options.time:
            raise DataError(f"data.group and data.time are for tables, and {name} holds images")
        return flower_datasets.read_flower_dataset(
            name.removeprefix(flower_datasets.PREFIX), options
        )
    path = Path(name)
    if path.is_absolute() and path.exists() and (files := table_files(path)):
        from clients.tables.reader import read_tables  # which imports pandas

        return read_tables(files, options)
    if path.is_absolute() and not (path.exists() or is_data_code(name)):
        raise DataError(f"{name} does not exist")
    for_tables = ["label", "client", "drop", "categorical", "group", "time", "image"]
    if name not in medical.catalogue():
        for_tables.append("subset")
    if given := [key for key in for_tables if getattr(options, key)]:
        cure = " A table's name ends in .csv, .xlsx or .parquet" if path.is_file() else ""
        raise DataError(f"data.{given[0]} is for tables, and {name} is none.{cure}")
    if name == "nsl-kdd":
        return DATA_SETS.load(name)(options.folder, options.reading)
    if is_data_code(name):
        return _from_code(name, options.folder, arguments)
    if name in medical.catalogue():
        return medical.read_medmnist(name, options)
    if path.is_dir():
        return read_folder(path, options)
    return read_npz([path], options)


def _from_code(name: str, folder: Path, arguments: Mapping[str, Any]) -> DataSet:
    make = DATA_SETS.load(name)
    if name in DATA_SETS.built_in:
        return make(folder)
    offered = {"folder": folder} if "folder" in inspect.signature(make).parameters else {}
    try:
        return plugins.checked(make(**offered, **arguments))
    except Exception as error:
        cause = error if isinstance(error, DataError) else describe(error)
        raise DataError(f"{name}: {cause}") from error
