"""Helpers for tests: small federations with no Flower engine under them."""

import json
import shlex
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flwr.app import Message, MetricRecord, RecordDict
from PIL import Image

from edge.messages import Reply, RoundRequest
from edge.round import RoundOptions, run_round
from edge.transport.codec import decode, encode
from fl_app.config.loading import read_document
from fl_app.config.overrides import parse_assignments
from fl_app.experiment.configs import load_config
from fl_app.runs.folder import RunFolder, read_tensors
from fl_app.simulation.in_process import InProcessWorkers, simulate_in_process
from strategies.arrays import pack
from strategies.context import StrategyContext
from strategies.flower_adapter import NodeList
from strategies.flower_private import allow_messages, with_id
from strategies.updates import Update

ROOT = Path(__file__).parents[1]
SMALL = "rounds=3 threads=1 device=cpu topology.clients=8 training.epochs=1"


def configured(*assignments, preset="quickstart"):
    words = [word for text in assignments for word in shlex.split(text)]
    return load_config(read_document(preset), parse_assignments(words))


def new_run(parent, *assignments, preset="quickstart"):
    # In so few rounds the floor would publish its reserve, and hide what the clients did.
    config = configured(SMALL, "floor=false", *assignments, preset=preset)
    return RunFolder.create(Path(tempfile.mkdtemp(dir=parent)), config)


def carried(value):
    return decode(type(value), encode(value))


def run_here(folder, before_round=lambda number: None, workers=1):
    class Watched(InProcessWorkers):
        def set_up(self, setup):
            dispatch = super().set_up(setup)

            def watched(tasks):
                before_round(tasks[0].requests[0].round if tasks else None)
                return dispatch(tasks)

            return watched

    simulate_in_process(folder, Watched(workers))
    return folder


def run_until(folder, number):
    """Stop the run as it begins this round."""

    def crash(reached):
        if reached == number:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_here(folder, crash)


def assert_resumes_exactly(parent, *assignments, preset="quickstart"):
    whole, broken = (new_run(parent, *assignments, "rounds=4", preset=preset) for _ in range(2))
    run_here(whole)
    run_until(broken, 3)
    for file in (broken.rounds_file, broken.decisions_file):  # written, but never committed
        file.write_bytes(file.read_bytes() + b'{"round": 3, "acc')
    run_here(broken)
    assert broken.summary()["weights_sha256"] == whole.summary()["weights_sha256"]
    assert broken.decisions_file.read_bytes() == whole.decisions_file.read_bytes()
    assert [json.loads(line)["round"] for line in broken.rounds_file.open()] == [1, 2, 3, 4]
    return broken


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


def reply(weights, examples=1, **metrics):
    return Reply(model=weights, metrics={"num-examples": examples, **metrics})


def content(weights, examples=1, **metrics):
    counts = MetricRecord({"num-examples": examples, **metrics})
    return RecordDict({"arrays": pack(weights), "metrics": counts})


def play(strategy, model, answers, *, number=1, order=list, **options):
    """One round in which node n replies with answers[n], or not at all if that is None."""

    def send(requests):
        asked = [node for request in requests for node in request.nodes]
        return {node: answers[node] for node in order(asked) if answers[node] is not None}

    offer = RoundRequest(round=number, step=number, nodes=list(range(len(answers))), model=model)
    return run_round(strategy, offer, send, RoundOptions(rng=np.random.default_rng(0), **options))


class InProcessGrid(NodeList):
    """For Flower's own loop. `answer` gives the content for each message."""

    def __init__(self, nodes, answer):
        super().__init__(nodes)
        allow_messages()
        self.answer = answer

    def send_and_receive(self, messages, *, timeout=None):
        return [Message(self.answer(m), reply_to=with_id(m)) for m in messages]


def write_pictures(folder, classes=("dark", "light"), count=20, size=(8, 8)):
    """A class for each level of brightness."""
    rng = np.random.default_rng(0)
    for level, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        for n in range(count):
            pixels = rng.integers(0, 60, (*size, 3)) + level * 190 // (len(classes) - 1 or 1)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{n}.png")
    return folder


def patients(count):
    """A table of made-up patients, whose age and smoking mostly decide the outcome."""
    rng = np.random.default_rng(0)
    age, smokes = rng.integers(20, 90, count), rng.random(count) < 0.4
    is_ill = age + 25 * smokes + rng.normal(0, 4, count) > 65
    columns = {
        "site": rng.choice(["north", "south", "east"], count),
        "age": np.where(rng.random(count) < 0.05, np.nan, age),
        "cost": rng.lognormal(6, 2, count).round(2),
        "town": rng.choice(["Köln", "São Paulo", "None"], count),
        "smokes": smokes,
        "outcome": np.where(is_ill, "ill", "well"),
    }
    return pd.DataFrame(columns)
