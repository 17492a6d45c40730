"""Applies a run's published model to images or to the rows of a table."""

import math
import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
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
from clients.specs import InputSpec
from clients.tables.cells import CellError
from clients.tables.files import Table, is_table, read_table, table_of
from clients.tables.mismatches import odd_cells
from clients.tables.rows import Columns
from clients.tables.skipping import rows_without_an_answer, skip
from clients.tables.spec import TableSpec
from clients.training.plain import seeded
from fl_app.errors import InputError, blaming
from fl_app.experiment.sources import read_options
from fl_app.publish.model import PublishedModel, load_model
from fl_app.runs.folder import RunFolder

Location = str | os.PathLike[str]

_VALUES_AT_ONCE = 100_000
_GREY_LEVEL = 4 / 255
"""One step of brightness, where pixels run from -2 to 2."""


@dataclass(frozen=True)
class _Inputs:
    prepared: NDArray[Any]
    """For the model: one for each image or row that is not skipped."""
    skipped: list[str]
    """For each image or row, why it is skipped, or an empty text."""


def predict(
    folder: Location,
    files: Location | Iterable[Location] | pd.DataFrame | NDArray[Any],
    *,
    encoding: str | None = None,
    best: bool = False,
    client: str | None = None,
) -> pd.DataFrame:
    """A DataFrame with each image's or row's `class`, `probability`, and `p(name)` for each class.

    A run on a table or on arrays also takes a DataFrame or an array. It warns of inputs that are
    missing, or unlike those of the run. A row that is no example has a class such as
    `skipped: totals`, and no probabilities. `best` and `client` are as in `load_model`.
    """
    model = load_model(folder, best=best, client=client)
    reading = model.task.spec.reading if isinstance(model.task.spec, TableSpec) else None
    options = read_options(RunFolder(Path(folder)).config.data, reading)
    options = replace(options, encoding=encoding or options.encoding)
    with blaming():
        try:
            origins, inputs = _read(files, model, options)
        except CellError as error:
            raise DataError(error.without_settings) from error
    batch_size = max(1, _VALUES_AT_ONCE // inputs.prepared[0].size)
    batches = torch.from_numpy(inputs.prepared).split(batch_size)
    answers = np.full((len(origins), model.task.outputs), np.nan)
    is_answered = np.array(inputs.skipped) == ""
    with torch.no_grad(), seeded(0):
        # A model may change its input in place, and that could be the caller's own array.
        answered = [model.answer(batch.clone()) for batch in batches]
    answers[is_answered] = torch.cat(answered).numpy()
    columns = model.task.decode(answers, inputs.skipped)
    return pd.DataFrame(origins.to_dict("list") | columns, origins.index)


def _read(given: Any, model: PublishedModel, options: ReadOptions) -> tuple[pd.DataFrame, _Inputs]:
    """Where each input came from, and the inputs."""
    spec = model.task.spec
    if isinstance(given, pd.DataFrame | np.ndarray):
        if isinstance(spec, ImageSpec):
            raise InputError("the model reads image files, and not rows")
        if isinstance(given, pd.DataFrame) and isinstance(spec, TableSpec):
            inputs = _from_table(table_of(given, "the DataFrame"), spec, options)
        else:
            inputs = _from_array(np.asarray(given), spec)
        index = given.index if isinstance(given, pd.DataFrame) else range(len(given))
        return pd.DataFrame(index=index), inputs
    paths = [Path(file) for file in ([given] if isinstance(given, str | os.PathLike) else given)]
    if not paths:
        raise InputError("there is nothing to predict from")
    if isinstance(spec, ImageSpec):
        return pd.DataFrame({"file": list(map(printable, paths))}), _from_images(paths, model, spec)
    origins, prepared, skipped = [], [], []
    for path in paths:
        if is_table(path) and isinstance(spec, TableSpec):
            inputs = _from_table(read_table(path, options, spec.reading.kinds), spec, options)
        else:
            inputs = _from_array(_array_in(path, spec), spec)
        origins += [(printable(path), row + 1) for row in range(len(inputs.skipped))]
        prepared.append(inputs.prepared)
        skipped += inputs.skipped
    return pd.DataFrame(origins, columns=["file", "row"]), _Inputs(
        np.concatenate(prepared), skipped
    )


def _from_images(paths: list[Path], model: PublishedModel, spec: ImageSpec) -> _Inputs:
    if folders := [path for path in paths if path.is_dir()]:
        raise InputError(f"{folders[0]} is a folder. Name its files, as in {folders[0]}/*")
    images = np.concatenate([_prepared(path, model, spec) for path in paths])
    is_blank = np.ptp(images.reshape(len(images), -1), axis=1) < 1.5 * _GREY_LEVEL
    if is_blank.any() and math.prod(spec.shape) > 3:  # a single pixel is always of one colour
        blank = listed(map(printable, compress(paths, is_blank)))
        warnings.warn(f"These images are blank on the run's scale: {blank}.", stacklevel=4)
    return _Inputs(images, [""] * len(paths))


def _prepared(file: Path, model: PublishedModel, spec: ImageSpec) -> NDArray[Any]:
    """By the model's own steps, so that an exported one gives the same answers."""
    with opened(file) as picture:
        pixels = np.array(as_shown(picture, spec).convert("RGB"))
    return model.preprocessing(torch.from_numpy(pixels)[None]).numpy()


def _array_in(file: Path, spec: InputSpec) -> NDArray[Any]:
    try:
        with file.open("rb") as stream:
            return np.lib.format.read_array(stream)
    except (OSError, ValueError) as error:
        raise DataError(
            f"the model reads {spec.describe()}, and {file} is none ({error})"
        ) from error


def _from_array(array: NDArray[Any], spec: InputSpec) -> _Inputs:
    if not len(array):
        raise DataError("there is nothing to predict from")
    if isinstance(spec, TableSpec):
        array = as_table(array)
        _warn(odd_cells(spec, array, 1 + np.arange(len(array))))
    else:
        array = np.array(array, np.float32)
    return _Inputs(_encoded(array, spec), [""] * len(array))


def _from_table(table: Table, spec: TableSpec, options: ReadOptions) -> _Inputs:
    reasons = rows_without_an_answer(table, spec, options.label or "label")
    skipped = np.select(list(reasons.values()), list(reasons), "")
    skip(table, reasons, pd.RangeIndex(1, len(skipped) + 1, name="row"))  # as the answers count
    if not len(table.frame):
        raise DataError("there is nothing to predict from")
    rows, _ = Columns([table]).rows(spec.reading, options.decimal)
    _warn([*table.remarks, *odd_cells(spec, rows, 1 + np.flatnonzero(skipped == ""))])
    return _Inputs(_encoded(rows, spec), skipped.tolist())


def _encoded(rows: NDArray[Any], spec: InputSpec) -> NDArray[Any]:
    return spec.encode(Examples(rows, np.zeros(len(rows), np.int64))).inputs


def _warn(remarks: Iterable[str]) -> None:
    if text := "\n".join(remarks):
        warnings.warn(text, stacklevel=5)
