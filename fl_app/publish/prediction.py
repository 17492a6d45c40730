"""Applies a run's published model to images or to the rows of a table."""

import math
import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from clients.data.examples import Examples
from clients.data.image_files import as_shown, opened
from clients.data.images import ImageSpec
from clients.data.names import listed, printable
from clients.data.npz import as_table
from clients.data.options import ReadOptions
from clients.errors import DataError
from clients.specs import Task
from clients.tables.files import Table, is_table, read_table, table_of
from clients.tables.mismatches import odd_cells
from clients.tables.rows import Columns
from clients.tables.spec import TableSpec
from clients.training.plain import seeded
from fl_app.errors import InputError, blaming
from fl_app.experiment.sources import read_options
from fl_app.publish.model import PublishedModel, load_model
from fl_app.runs.folder import RunFolder

Location = str | os.PathLike[str]

_VALUES_AT_ONCE = 100_000
_GREY_LEVEL = 4 / 255


def predict(
    folder: Location,
    files: Location | Iterable[Location] | pd.DataFrame | NDArray[Any],
    *,
    encoding: str | None = None,
    best: bool = False,
    client: str | None = None,
) -> pd.DataFrame:
    """For each image or row: its `class`, its `probability`, and `p(name)` for every class.

    A run on a table or on arrays also takes a DataFrame or an array. It warns of inputs that are
    missing, or unlike those of the run. `best` and `client` are as in `load_model`.
    """
    model = load_model(folder, best=best, client=client)
    reading = model.task.spec.reading if isinstance(model.task.spec, TableSpec) else None
    options = read_options(RunFolder(Path(folder)).config.data, reading)
    options = replace(options, encoding=encoding or options.encoding)
    with blaming():
        origins, inputs = _read(files, model, options)
    task, batches = (
        model.task,
        torch.from_numpy(inputs).split(max(1, _VALUES_AT_ONCE // inputs[0].size)),
    )
    with torch.no_grad(), seeded(0):
        chances = torch.cat([model.classify(batch.clone()) for batch in batches]).double().numpy()
    likeliest = {
        "class": [task.classes[label] for label in chances.argmax(axis=1)],
        "probability": chances.max(axis=1),
    }
    each = {f"p({name})": chances[:, n] for n, name in enumerate(task.classes)}
    return pd.DataFrame(origins.to_dict("list") | likeliest | each, origins.index)


def _read(
    given: Any, model: PublishedModel, options: ReadOptions
) -> tuple[pd.DataFrame, NDArray[Any]]:
    """Where each input came from, and the inputs."""
    task, spec = model.task, model.task.spec
    if isinstance(given, pd.DataFrame | np.ndarray):
        if isinstance(spec, ImageSpec):
            raise InputError("the run classifies image files, and not rows")
        if isinstance(given, np.ndarray):
            return pd.DataFrame(index=range(len(given))), _encoded(given, task, options)
        rows = table_of(given, "the DataFrame") if isinstance(spec, TableSpec) else given.to_numpy()
        return pd.DataFrame(index=given.index), _encoded(rows, task, options)
    paths = [Path(file) for file in ([given] if isinstance(given, str | os.PathLike) else given)]
    if not paths:
        raise InputError("there is nothing to classify")
    if isinstance(spec, ImageSpec):
        if folders := [path for path in paths if path.is_dir()]:
            raise InputError(f"{folders[0]} is a folder. Name its files, as in {folders[0]}/*")
        images = np.concatenate([_prepared(path, model, spec) for path in paths])
        is_blank = np.ptp(images.reshape(len(images), -1), axis=1) < 1.5 * _GREY_LEVEL
        if is_blank.any() and math.prod(spec.shape) > 3:
            blank = listed(map(printable, compress(paths, is_blank)))
            warnings.warn(f"These images are blank on the run's scale: {blank}.", stacklevel=3)
        return pd.DataFrame({"file": list(map(printable, paths))}), images
    origins, parts = [], []
    for path in paths:
        parts.append(_encoded(_rows_in(path, task, options), task, options))
        numbers = 1 + np.arange(len(parts[-1]))
        origins.append(pd.DataFrame({"file": printable(path), "row": numbers}))
    return pd.concat(origins, ignore_index=True), np.concatenate(parts)


def _prepared(file: Path, model: PublishedModel, spec: ImageSpec) -> NDArray[Any]:
    """By the model's own steps, so that an exported one gives the same answers."""
    with opened(file) as picture:
        pixels = np.array(as_shown(picture, spec).convert("RGB"))
    return model.preprocessing(torch.from_numpy(pixels)[None]).numpy()


def _rows_in(file: Path, task: Task, options: ReadOptions) -> Table | NDArray[Any]:
    if is_table(file) and options.reading:
        table = read_table(file, options, options.reading.kinds)
        for remark in table.remarks:
            warnings.warn(remark, stacklevel=4)
        return table
    try:
        with file.open("rb") as stream:
            return np.lib.format.read_array(stream)
    except (OSError, ValueError) as error:
        raise DataError(
            f"the run classifies {task.spec.describe()}, and {file} is none ({error})"
        ) from error


def _encoded(given: Table | NDArray[Any], task: Task, options: ReadOptions) -> NDArray[Any]:
    if not (count := len(given.frame if isinstance(given, Table) else given)):
        raise DataError("there is nothing to classify")
    spec, labels = task.spec, np.zeros(count, np.int64)
    if not isinstance(spec, TableSpec):
        return spec.encode(Examples(np.array(given, np.float32), labels)).inputs
    if isinstance(given, Table):
        rows, _ = Columns([given]).rows(spec.reading, options.decimal)
    else:
        rows = as_table(given)
    if remarks := list(odd_cells(spec, rows)):
        warnings.warn("\n".join(remarks), stacklevel=4)
    return spec.encode(Examples(rows, labels)).inputs
