"""From the `data` section to a data set, read once for each command."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from clients.data import flower_datasets, medical, plugins
from clients.data.examples import NO_EXAMPLES, DataError, DataSet
from clients.data.folders import read_folder
from clients.data.layouts import Layout
from clients.data.npz import read_npz
from clients.data.options import ReadOptions
from fl_app.config.names import DATA_SETS, is_data_code
from fl_app.config.schema import Config, Data
from fl_app.errors import blaming
from strategies.plugins import describe

_SETS_KEPT = 3
_recent: dict[str, DataSet] = {}


def read_options(data: Data) -> ReadOptions:
    return ReadOptions(
        folder=Path(data.dir),
        ranges=data.range and dict.fromkeys(("float", "integer"), data.range),
        **data.model_dump(include={"size", "subfolders", "label", "client", "image", "subset"}),
    )


def read_source(data: Data) -> DataSet:
    if data.name is None:
        return DataSet(train=NO_EXAMPLES, classes=[])
    with blaming("data"):
        return read_data(data.name, read_options(data), data.model_extra)


def read_outliers(config: Config) -> DataSet | None:
    if not (config.outliers and config.outliers.data):
        return None
    with blaming("outliers.data"):
        options = ReadOptions(folder=Path(config.data.dir), subfolders=True)
        return read_data(config.outliers.data, options)


def read_data(name: str, options: ReadOptions, own: Mapping[str, Any] | None = None) -> DataSet:
    """The last few are kept, since a sweep's runs mostly share theirs. `own` is a plug-in's."""
    if (key := repr((name, options, own))) not in _recent:
        while len(_recent) >= _SETS_KEPT:
            del _recent[next(iter(_recent))]
        _recent[key] = _read(name, options, own or {})
    return _recent[key]


@contextmanager
def fresh_data() -> Iterator[None]:
    """For one command, so that a notebook's next one sees files that have changed."""
    _recent.clear()
    try:
        yield
    finally:
        _recent.clear()


def natural_clients(data: Data) -> int:
    """How many clients the data itself names, if it does."""
    if data.client or (is_data_code(data.name) and data.name not in DATA_SETS.built_in):
        return len(read_source(data).clients)
    with blaming("data"):
        path = Path(data.name or "")
        return (
            len(Layout(path, data.subfolders).clients)
            if path.is_absolute() and path.is_dir()
            else 0
        )


def _read(name: str, options: ReadOptions, own: Mapping[str, Any]) -> DataSet:
    if (hub_name := name.removeprefix(flower_datasets.PREFIX)) != name:
        return flower_datasets.read_flower_dataset(hub_name, options)
    unfit = ["label", "client", "image", *["subset"] * (name not in medical.catalogue())]
    if given := [key for key in unfit if getattr(options, key)]:
        raise DataError(f"data.{given[0]} is set, but {name} has no {given[0]} to choose")
    if is_data_code(name):
        return _from_code(name, options.folder, own)
    if name in medical.catalogue():
        return medical.read_medmnist(name, options)
    if Path(name).is_dir():
        return read_folder(Path(name), options)
    if Path(name).exists():
        return read_npz([Path(name)], options)
    raise DataError(f"{name} does not exist")


def _from_code(name: str, folder: Path, own: Mapping[str, Any]) -> DataSet:
    make = DATA_SETS.load(name)
    if name in DATA_SETS.built_in:
        return make(folder)
    offered = {"folder": folder} if "folder" in inspect.signature(make).parameters else {}
    try:
        return plugins.checked(make(**offered, **own))
    except Exception as error:
        cause = error if isinstance(error, DataError) else describe(error)
        raise DataError(f"{name}: {cause}") from error
