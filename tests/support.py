"""Helpers for tests: small federations with no Flower engine under them."""

import shlex
import tempfile
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Message, MetricRecord, RecordDict
from PIL import Image

from edge.grid import LogicalGrid
from edge.round import Rules, run_round
from fl_app.config.loading import load_config, read_document
from fl_app.config.overrides import parse_assignments
from fl_app.runs.folder import RunFolder, read_tensors
from fl_app.simulation.experiment import simulate
from fl_app.simulation.worker import Worker, World
from strategies.arrays import pack
from strategies.context import StrategyContext
from strategies.updates import Update

ROOT = Path(__file__).parents[1]
SMALL = "rounds=3 threads=1 device=cpu topology.clients=8 training.epochs=1"


def configured(*assignments, preset="quickstart"):
    words = [word for text in assignments for word in shlex.split(text)]
    return load_config(read_document(preset), parse_assignments(words))


def new_run(parent, *assignments):
    return RunFolder.create(Path(tempfile.mkdtemp(dir=parent)), configured(SMALL, *assignments))


def run_here(folder, before_round=lambda number: None):
    def connect(world):
        worker = Worker(World.from_bytes(world()))

        def dispatch(tasks):
            before_round(tasks[0]["task"]["round"] if tasks else None)
            return [worker.work(task) for task in tasks]

        return dispatch

    simulate(folder, connect)
    return folder


def run_until(folder, number):
    """Stop the run as it begins this round."""

    def crash(reached):
        if reached == number:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_here(folder, crash)


def weights_of(folder):
    return read_tensors(folder.model_file)[0]


def assert_close(a, b, tolerance):
    assert a.keys() == b.keys()
    for name in a:
        assert a[name].dtype == b[name].dtype
        np.testing.assert_allclose(a[name], b[name], rtol=0, atol=tolerance, err_msg=name)


def vector(*values):
    return {"w": np.array(values, dtype=np.float32)}


def updates(*models, examples=None):
    counts = examples or [1] * len(models)
    return [Update(n, model, counts[n]) for n, model in enumerate(models)]


def context(**given):
    unused = {"labels": np.arange(2), "logits": None, "train": None}
    return StrategyContext(
        **unused | {"parameters": ["w"], "rng": np.random.default_rng(0)} | given
    )


def content(weights, examples=1, **metrics):
    counts = MetricRecord({"num-examples": examples, **metrics})
    return RecordDict({"arrays": pack(weights), "metrics": counts})


def play(strategy, model, answers, *, number=1, order=list, **rules):
    """One round in which node n replies with answers[n]: content, an Error, or None for silence."""

    def deliver(instructions):
        pairs = [(answers[message.metadata.dst_node_id], message) for message in instructions]
        return order([Message(answer, reply_to=to) for answer, to in pairs if answer is not None])

    rules = {"parameters": ["w"], "rng": np.random.default_rng(0)} | rules
    return run_round(
        strategy, LogicalGrid(range(len(answers)), deliver), number, model, Rules(**rules)
    )


def write_pictures(folder, classes=("dark", "light"), count=20, size=(8, 8)):
    """A class for each level of brightness."""
    rng = np.random.default_rng(0)
    for level, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        for n in range(count):
            pixels = rng.integers(0, 60, (*size, 3)) + level * 190 // (len(classes) - 1 or 1)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{n}.png")
    return folder
