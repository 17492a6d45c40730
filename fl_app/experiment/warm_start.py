"""`model.weights`: an earlier run's model, or a safetensors file, to start from."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from clients.data.names import listed
from clients.models.zoo import heads_of
from clients.tables.spec import TableSpec
from clients.tasks.base import Task
from fl_app.config.schema import Model
from fl_app.errors import InputError
from fl_app.runs.migration import table_encoding
from strategies.arrays import Weights, digest

if TYPE_CHECKING:
    from torch import nn


def weights_file(weights: str) -> Path:
    return Path(weights) / "model.safetensors" if Path(weights).is_dir() else Path(weights)


def notes_in(weights: str) -> dict[str, Any]:
    """What Hedgerow noted in the file, if it wrote it."""
    try:
        with safe_open(weights_file(weights), "numpy") as stored:
            return json.loads((stored.metadata() or {}).get("hedgerow", "{}"))
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"model.weights: {weights} is neither a run's folder with a model nor a safetensors "
            f"file ({error})"
        ) from error


def earlier_encoding(section: Model | None) -> TableSpec | None:
    """A table's inputs must mean what they meant to the weights."""
    return table_encoding(notes_in(section.weights)) if section and section.weights else None


def starting_weights(section: Model, task: Task, module: "nn.Module", base: str = "") -> Weights:
    """The stored arrays, without their last layer if that was trained for other labels.

    `base` is the digest of a separate backbone.
    """
    from safetensors.torch import load_file

    from clients.training.plain import weights_of

    assert section.weights
    notes, own = notes_in(section.weights), weights_of(module)
    stored = {
        name: (tensor.float() if tensor.is_floating_point() else tensor).numpy()
        for name, tensor in load_file(weights_file(section.weights)).items()
    }
    left_out = {name: values for name, values in own.items() if name not in stored}
    if notes.get("base", "") != (base or (digest(left_out) if left_out else "")):
        lacks = f"lacks {listed(left_out, 3)}" if left_out else "has another backbone"
        raise InputError(f"model.weights: {section.weights} {lacks}. Is it the same model?")
    misfits = [name for name in stored if name not in own or stored[name].shape != own[name].shape]
    if misfits or notes.get("classes", list(task.classes)) != list(task.classes):
        prefixes = tuple(f"{name}." if name else "" for name in heads_of(module))
        head = [name for name in stored if name.startswith(prefixes)]
        if others := [name for name in misfits if name not in head]:
            raise InputError(f"model.weights: {listed(others, 3)} in it do not fit this model")
        return {name: values for name, values in stored.items() if name not in head}
    return stored
