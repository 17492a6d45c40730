"""Applies a run's published model to image files."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from clients.data.examples import Examples
from clients.data.image_files import read_image
from clients.data.images import ImageSpec
from clients.data.names import printable
from fl_app.errors import InputError, blaming
from fl_app.runs.folder import RunFolder, read_tensors
from fl_app.runs.migration import input_spec
from fl_app.simulation.preflight import try_runtime
from strategies.arrays import same_shapes
from strategies.logits import softmax


def predict(
    folder: str | os.PathLike[str], files: Iterable[str | os.PathLike[str]]
) -> pd.DataFrame:
    """One row a file: its `class`, that class's `probability`, and `p(name)` for every class."""
    run = RunFolder.open(Path(folder))
    weights, notes = read_tensors(run.model_file)
    spec, classes = input_spec(notes), notes["classes"]
    if not isinstance(spec, ImageSpec):
        raise InputError(f"{run.path} was not trained on images that Hedgerow read")
    paths = [Path(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    if not paths:
        raise InputError("there are no images to classify")
    with blaming():
        images = np.stack([read_image(path, spec) for path in paths])
    config = run.config.model_copy(update={"device": "cpu", "client": None})
    trainer = try_runtime(config, len(classes), Examples(images, np.zeros(len(paths), int))).trainer
    if not same_shapes(weights, trainer.initial_weights):
        raise InputError(f"{run.model_file} does not fit the model, whose code must have changed")
    chances = softmax(trainer.logits([weights], trainer.place(images))[0] + np.array(notes["bias"]))
    best = {
        "file": [printable(path) for path in paths],
        "class": [classes[label] for label in chances.argmax(axis=1)],
        "probability": chances.max(axis=1),
    }
    return pd.DataFrame(best | {f"p({name})": chances[:, n] for n, name in enumerate(classes)})
