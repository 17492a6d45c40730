"""What sites with real data keep from their servers: their randomness, and their errors' words."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml

from clients.training.plain import all_seeded
from edge.messages import Reply
from fl_app.experiment.runtime import use_threads
from tests.deployment.test_sites import client, edge, message, reply_of
from tests.support import write_pictures

OWN = """
import random, numpy as np, torch, hedgerow
from flwr.app import Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

def draws(when):
    found = {"torch": torch.rand(1, dtype=torch.double).item(), "numpy": np.random.rand()}
    return {f"{when} {name}": value for name, value in (found | {"py": random.random()}).items()}

def seeding(classes):
    np.random.seed(0), random.seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.LazyLinear(classes))

class Draws(hedgerow.Client):
    def __init__(self):
        self.built, self.kept = draws("built"), np.random.default_rng()
    def train(self, model):
        # Whoever finds PyTorch's seed must not be able to repeat its draws.
        twin = torch.Generator().manual_seed(torch.initial_seed())
        follows_seed = torch.equal(torch.rand(4), torch.rand(4, generator=twin))
        order = torch.cat([inputs.flatten(1).sum(1) for inputs, _ in self.context.batches()])
        found = {"rng": self.context.rng.random(), "kept": self.kept.random()}
        found["order"] = float(order.double() @ torch.arange(len(order)).double().sqrt())
        found |= self.built | draws("train")
        with torch.no_grad():
            model[-1].bias += 1e-3 * torch.rand(1)
        return found | {"follows_seed": follows_seed}

class Fails(hedgerow.Client):
    def train(self, model):
        raise ValueError("could not read 'Jane Doe'")

class Noisy(hedgerow.Aggregator):
    def __init__(self, context):
        self.context, self.kept = context, context.rng
    def aggregate(self, model, updates):
        noise = [self.context.rng.random(), self.kept.random(), *draws("").values()]
        if len(self.context.labels):
            with self.context.module(model):
                noise += draws("").values()
        noise = np.resize(np.float32(noise), model["1.weight"].shape)
        return hedgerow.Outcome(model | {"1.weight": noise})

app, failing_app = ClientApp(), ClientApp()

@app.train()
def train(message, context):
    content = {"arrays": message.content["arrays"], "metrics": MetricRecord(draws("app"))}
    return Message(RecordDict(content), reply_to=message)

@failing_app.train()
def fail(message, context):
    raise KeyError("Jane Doe")
"""


def deploy(federation, has_paths=True, **settings):
    (federation.home / "own.py").write_text(OWN)
    federation.plan["experiment"] = {"rounds": 2, "data": {"name": "digits"}}
    federation.plan["set"] = {"threads": 1, "model": "own.py:seeding"} | settings
    if has_paths:
        federation.give_paths()
    federation.issue()
    for name, folder in [
        *(("server", "test"), ("server", "validation"), ("north", "validation")),
        *(("alice", "pictures"), ("bob", "pictures")),
    ]:
        write_pictures(federation.bundle(name).path / folder)


def answered(site, task):
    with all_seeded(0):  # as an earlier run may have left them
        return reply_of(site, task)


def repeated(first, second):
    return {name for name in first.metrics if first.metrics[name] == second.metrics[name]}


def test_nothing_that_a_real_client_draws_repeats(federation):
    deploy(federation, client="own.py:Draws")
    first, again = (answered(client(federation), message(federation)) for _ in range(2))
    assert repeated(first, again) == {"num-examples", "follows_seed"}
    assert not first.metrics["follows_seed"]
    second, again = (answered(client(federation), message(federation, 2)) for _ in range(2))
    assert not repeated(second, again) & {"kept", "rng", "train numpy"}


def test_a_rehearsal_still_follows_its_seed(federation):
    deploy(federation, has_paths=False, client="own.py:Draws")
    first, again = (answered(client(federation), message(federation)) for _ in range(2))
    assert repeated(first, again) >= {"rng", "order", "train torch", "train numpy", "train py"}


def test_the_training_for_local_tests_does_not_repeat(federation):
    deploy(federation)

    def personal_model(number):
        task = message(federation, kind="final")
        [request] = task.requests
        task = replace(task, requests=[replace(request, first_model=request.model)])
        answered(client(federation), task)
        return (federation.bundle("alice").result / f"personal/{number}.safetensors").read_bytes()

    federation.plan["set"]["training.batch_size"] = 4
    federation.issue()
    number = federation.bundle("alice").participant().number
    assert personal_model(number) != personal_model(number)


@pytest.mark.parametrize("has_paths", [True, False])
def test_a_server_that_claims_to_rehearse_cannot_seed_a_flower_app(federation, has_paths):
    deploy(federation, has_paths, client="own.py:app")
    task = message(federation, change=lambda setup: setup.update(is_rehearsal=True))
    first, again = (answered(client(federation), task) for _ in range(2))
    assert len(first.metrics) == 3
    assert not repeated(first, again)


@pytest.mark.parametrize("validation", [0.1, 0])
def test_a_real_edges_noise_is_new_when_a_round_is_repeated(federation, validation):
    deploy(federation, edge="own.py:Noisy", server="fedavg", **{"data.validation": validation})
    if not validation:  # so that its own bundle does not show that the run is real
        del federation.plan["edges"]["north"]["validation"]
        federation.issue()

    def noise(number):
        site = edge(federation)
        site.host.remote.ask = lambda requests, *_, **terms: {
            node: Reply(model=request.model, metrics={"num-examples": 1})
            for request in requests
            for node in request.nodes
        }
        return answered(site, message(federation, number)).model["1.weight"]

    for number in (1, 2):
        assert not np.any(noise(number) == noise(number))


@pytest.mark.parametrize(
    ("method", "kind"), [("own.py:Fails", "ValueError"), ("own.py:failing_app", "KeyError")]
)
def test_an_error_in_training_goes_up_without_its_words(federation, caplog, method, kind):
    deploy(federation, client=method)
    with caplog.at_level("INFO", "hedgerow"):
        error = reply_of(client(federation), message(federation)).error
    assert kind in error
    assert "Jane" not in error and "own.py" not in error
    assert "Jane Doe" in caplog.text


def test_no_file_of_a_run_on_own_data_names_another_data_set(federation):
    deploy(federation)
    task = message(federation, kind="final")
    assert b"digits" not in task.setup
    assert "digits" not in federation.bundle("server").experiment.read_text()
    assert not reply_of(edge(federation), task).error
    for name, own in (("alice", "pictures"), ("north", "validation")):
        bundle = federation.bundle(name)
        stored = yaml.safe_load((bundle.result / "config.yaml").read_text())
        assert stored["data"]["name"] == str(bundle.path / own)


@pytest.mark.parametrize(("model", "threads"), [("cnn", 1), ("own.py:seeding", 3)])
def test_a_site_shares_only_a_large_models_steps_among_threads(
    federation, monkeypatch, model, threads
):
    monkeypatch.setattr("fl_app.experiment.threads.cores", lambda: 3)
    deploy(federation, model=model, threads="auto", **{"training.stacked": model == "cnn"})
    try:
        reply_of(client(federation), message(federation, kind="join"))
        assert torch.get_num_threads() == threads
    finally:
        use_threads(1)
