"""Loads one of a run's models, with all that stands between raw inputs and its answers."""

import csv
import os
from pathlib import Path

import torch
from torch import Tensor, nn

from clients.data.names import listed, position_of
from clients.specs import no_examples
from clients.tasks.base import Task
from fl_app.errors import InputError
from fl_app.experiment.model_parts import Base
from fl_app.experiment.runtime import tried_runtime
from fl_app.publish.preprocessing import preprocessing_for
from fl_app.runs.code import with_kept_code
from fl_app.runs.files import as_it_was
from fl_app.runs.folder import RunFolder, read_tensors
from fl_app.runs.migration import stored_task
from strategies.arrays import fits


class PublishedModel(nn.Module):
    """From raw inputs, as `inputs` describes them, to the task's answers.

    A classifier gives a probability for each of `classes`.
    """

    bias: Tensor

    def __init__(self, task: Task, network: nn.Module, bias: list[float]) -> None:
        super().__init__()
        self.task, self.classes = task, list(task.classes)
        self.preprocessing, self.network = preprocessing_for(task.spec), network
        self.inputs = self.preprocessing.describe()
        self.register_buffer("bias", torch.tensor(bias, dtype=torch.float32))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.answer(self.preprocessing(torch.as_tensor(inputs)).contiguous())

    def answer(self, prepared: Tensor) -> Tensor:
        return self.task.answers(self.network(prepared).float() + self.bias)


def load_model(
    folder: str | os.PathLike[str], *, best: bool = False, client: str | None = None
) -> PublishedModel:
    """The last round's model, the `best` by validation, or that `client`'s personal one."""
    run = RunFolder.open(Path(folder))
    weights, notes = read_tensors(run.model_file)
    task = stored_task(notes)
    if not task.has_data:
        raise InputError(
            f"{run.path} had no data of its own, so its inputs and classes are unknown"
        )
    bias = notes["bias"]
    if best or client is not None:
        trained, other_notes = read_tensors(_other_file(run, best, client))
        weights, bias = weights | trained, other_notes["bias"]
    # A file without a `base` note holds every array, so no download or earlier run is needed.
    base = None if notes.get("base") else Base(weights)
    config = with_kept_code(run).model_copy(update={"client": None})
    runtime = tried_runtime(config, task, no_examples(task.spec), base, uses_cache=False)
    model_parts = runtime.model_parts
    initial = runtime.trainer.initial_weights
    # Runs of release 0.2.0 and earlier did not save the added buffers.
    needed = {name: initial[name] for name in initial.keys() - model_parts.builder.added_buffers}
    if notes.get("base", "") not in ("", model_parts.digest) or not fits(weights, needed):
        raise InputError(f"{run.model_file} does not fit the model, whose code or base has changed")
    return PublishedModel(task, model_parts.assembled(weights), bias).eval().requires_grad_(False)


def _other_file(run: RunFolder, best: bool, client: str | None) -> Path:
    if client is None:
        if not run.best_file.exists():
            raise InputError(
                f"{run.path} holds no best model. That needs a validation set and, in a "
                "deployment, is the global server's"
            )
        return run.best_file
    if best:
        raise InputError(
            "a personal model starts from the last round, so it cannot be the best one too"
        )
    lines = (
        run.clients_file.read_text("utf-8-sig").splitlines() if run.clients_file.exists() else []
    )
    rows = csv.DictReader(lines)
    files = {as_it_was(row["name"]): run.personal_file(int(row["client"])) for row in rows}
    if not any(file.exists() for file in files.values()):
        raise InputError(
            f"{run.path} holds no personal models. They need data.local_test, a completed run, "
            "and at most 1 GB for all clients together. In a deployment, each is at its own site"
        )
    names = list(files)
    position = position_of(str(client), names)
    if position is None:  # clients without names are called `client 0` and so on
        position = position_of(f"client {client}", names)
    if position is None:
        raise InputError(f"no client is called {client!r}. There are: {listed(names, 20)}")
    if not (file := files[names[position]]).exists():
        raise InputError(f"{client!r} has no personal model, which takes at least two examples")
    return file
