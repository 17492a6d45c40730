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
from numpy.typing import NDArray

from clients.data.examples import Examples
from clients.data.image_files import read_image
from clients.data.images import ImageSpec
from clients.data.names import folded, listed, printable
from clients.data.npz import as_table
from clients.data.options import ReadOptions
from clients.data.specs import Task, no_examples
from clients.errors import DataError
from clients.tables.cells import as_rows, filled_rows
from clients.tables.files import is_table, named, read_frame
from clients.tables.spec import TableSpec
from fl_app.errors import InputError, blaming
from fl_app.experiment.network import Base
from fl_app.experiment.runtime import tried_runtime
from fl_app.experiment.sources import read_options
from fl_app.runs.folder import RunFolder, read_tensors
from fl_app.runs.migration import input_spec
from strategies.arrays import fits
from strategies.logits import softmax

Location = str | os.PathLike[str]


def predict(
    folder: Location,
    files: Location | Iterable[Location] | pd.DataFrame | NDArray[Any],
    *,
    encoding: str | None = None,
) -> pd.DataFrame:
    """For each image or row: its `class`, its `probability`, and `p(name)` for every class.

    A run on a table or on arrays also takes a DataFrame or an array. It warns of inputs that are
    missing, or unlike those of the run.
    """
    run = RunFolder.open(Path(folder))
    weights, notes = read_tensors(run.model_file)
    task = Task(classes=notes["classes"], spec=input_spec(notes))
    if not task.classes:
        raise InputError(
            f"{run.path} had no data of its own, so its inputs and classes are unknown"
        )
    with blaming():
        origins, inputs = _read(
            files, task, replace(read_options(run.config.data), encoding=encoding)
        )
    # A file that is whole needs nothing else: no download, and no earlier run.
    base = None if notes.get("base") else Base(weights)
    config = run.config.model_copy(update={"client": None})
    runtime = tried_runtime(config, task, no_examples(task.spec), base, uses_cache=False)
    trainer = runtime.trainer
    if notes.get("base", "") not in ("", runtime.network.digest) or not fits(
        weights, trainer.initial_weights
    ):
        raise InputError(f"{run.model_file} does not fit the model, whose code or base has changed")
    placed = runtime.place(Examples(inputs, np.zeros(len(inputs), np.int64)))
    chances = softmax(trainer.logits([weights], placed)[0] + np.array(notes["bias"]))
    best = {
        "class": [task.classes[label] for label in chances.argmax(axis=1)],
        "probability": chances.max(axis=1),
    }
    each = {f"p({name})": chances[:, n] for n, name in enumerate(task.classes)}
    return origins.assign(**best).join(pd.DataFrame(each, origins.index))


def _read(given: Any, task: Task, options: ReadOptions) -> tuple[pd.DataFrame, NDArray[Any]]:
    """Where each input came from, and the inputs."""
    spec = task.spec
    if isinstance(given, pd.DataFrame | np.ndarray):
        if isinstance(spec, ImageSpec):
            raise InputError("the run classifies image files, and not rows")
        index = given.index if isinstance(given, pd.DataFrame) else range(len(given))
        return pd.DataFrame(index=range(len(given))).set_axis(index), _encoded(given, task, options)
    paths = [Path(file) for file in ([given] if isinstance(given, str | os.PathLike) else given)]
    if not paths:
        raise InputError("there is nothing to classify")
    if isinstance(spec, ImageSpec):
        if folders := [path for path in paths if path.is_dir()]:
            raise InputError(f"{folders[0]} is a folder. Name its files, as in {folders[0]}/*")
        images = np.stack([read_image(path, spec) for path in paths])
        is_blank = np.ptp(images.reshape(len(images), -1), axis=1) < 2
        if is_blank.any() and math.prod(spec.shape) > 3:
            blank = listed(map(printable, compress(paths, is_blank)))
            warnings.warn(f"These images are blank on the run's scale: {blank}.", stacklevel=3)
        return pd.DataFrame({"file": list(map(printable, paths))}), images
    origins, parts = [], []
    for path in paths:
        rows = _rows_in(path, task, options)
        parts.append(_encoded(rows, task, options))
        origins.append(pd.DataFrame({"file": printable(path), "row": 1 + np.arange(len(rows))}))
    return pd.concat(origins, ignore_index=True), np.concatenate(parts)


def _rows_in(file: Path, task: Task, options: ReadOptions) -> pd.DataFrame | NDArray[Any]:
    if is_table(file) and isinstance(task.spec, TableSpec):
        wanted = [column.name for column in task.spec.columns]
        return filled_rows(read_frame(file, replace(options, subset=None), wanted)[0])
    try:
        with file.open("rb") as stream:
            return np.lib.format.read_array(stream)
    except (OSError, ValueError) as error:
        raise DataError(
            f"the run classifies {task.spec.describe()}, and {file} is none ({error})"
        ) from error


def _encoded(rows: pd.DataFrame | NDArray[Any], task: Task, options: ReadOptions) -> NDArray[Any]:
    if not len(rows):
        raise DataError("there is nothing to classify")
    if isinstance(spec := task.spec, TableSpec) and isinstance(rows, pd.DataFrame):
        frame, wanted = named(rows, "the table"), {folded(column.name) for column in spec.columns}
        used = [name for name in frame if folded(name) in wanted]
        # If it lacks some, the error should list all that it has.
        inputs = as_rows(frame[used] if len(used) == len(wanted) else frame[:0], options.decimal)
    else:
        inputs = as_table(rows) if isinstance(spec, TableSpec) else np.asarray(rows, np.float32)
    encoded = spec.encode(Examples(inputs, np.zeros(len(inputs), np.int64))).inputs
    if isinstance(spec, TableSpec) and (remarks := list(spec.remarks(inputs, encoded))):
        warnings.warn("\n".join(remarks), stacklevel=4)
    return encoded
