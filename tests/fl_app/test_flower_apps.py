"""Flower ClientApps as clients, and our strategies in a plain Flower app."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.app import Context, RecordDict

import hedgerow
from fl_app.errors import InputError
from fl_app.report.study import Run
from fl_app.runs.folder import RunFolder
from fl_app.simulation.preflight import preflight
from strategies.plugins import load_reference
from tests.manual import write_examples
from tests.support import (
    InProcessGrid,
    assert_close,
    assert_resumes_exactly,
    configured,
    run_here,
    weights_of,
)

NUMPY_APP = """
import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp

def count_calls(message, context, call_next):
    seen = context.state.setdefault("seen", ConfigRecord({"calls": 0}))
    seen["calls"] += 1
    return call_next(message, context)

app = ClientApp(mods=[count_calls])

def first():
    return [np.zeros(2)]

@app.train()
def train(message, context):
    [w] = message.content["arrays"].to_numpy_ndarrays() or first()
    step = context.node_config["partition-id"] + np.random.rand(2) * context.run_config["noise"]
    metrics = MetricRecord({"num-examples": 1, "calls": context.state["seen"]["calls"]})
    return Message(RecordDict({"a": ArrayRecord([w + step]), "m": metrics}), reply_to=message)

@app.evaluate()
def evaluate(message, context):
    [w] = message.content["arrays"].to_numpy_ndarrays()
    metrics = MetricRecord({"num-examples": 1, "acc": float(w[0])})
    return Message(RecordDict({"m": metrics}), reply_to=message)

class Older(NumPyClient):
    def get_parameters(self, config):
        return first()
    def fit(self, parameters, config):
        return [parameters[0] + config["lr"]], 3, {"train_loss": 0.5, "note": "text"}
    def evaluate(self, parameters, config):
        return float(parameters[0][0]), 3, {}

older = ClientApp(client_fn=lambda context: Older().to_client())
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    home = write_examples(tmp_path_factory.mktemp("project"))
    (home / "numpy_app.py").write_text(NUMPY_APP)
    return home


@pytest.fixture
def run(project, monkeypatch):
    monkeypatch.chdir(project)

    def start(*assignments, preset="app.yaml"):
        preflight(config := configured("threads=1", *assignments, preset=preset))
        return run_here(RunFolder.create(Path(tempfile.mkdtemp(dir=project)), config))

    return start


def dropped(folder):
    rows = Run(folder).decisions.dropna(subset="client")
    shares = rows.groupby("client").kept.mean()
    return set(shares[shares < 0.5].index)


def test_a_tutorial_app_trains_under_two_edges_and_its_flippers_are_dropped(run):
    folder = run()
    assert dropped(folder) == {2, 5}
    assert folder.summary()["accuracy"] > 0.75
    assert folder.rounds()[-1]["train_loss"] < folder.rounds()[0]["train_loss"]


def test_a_simulated_flip_of_an_apps_labels_is_the_apps_own_flip(run):
    folder = run("attack.clients=0.25 seed=3")
    attackers = {n for n, c in enumerate(Run(folder).manifest["clients"]) if c["malicious"]}
    assert dropped(folder) == attackers ^ {2, 5}
    with pytest.raises(InputError, match="keeps its data to itself"):
        run("attack.mapping=random")


def test_a_misspelt_setting_of_an_app_is_refused(run):
    with pytest.raises(InputError, match="Did you mean 'local-epochs'"):
        run("client=digits_app.client_app:app client.local_epochs=1", preset=None)


def test_an_app_needs_only_its_own_project(run):
    folder = run("client=digits_app.client_app:app rounds=2 topology.clients=4", preset=None)
    config, summary = folder.config, folder.summary()
    assert (config.data.name, config.model, config.edge.name) == (None, None, "median")
    assert config.client.options["run_config"] == {"batch-size": 16, "local-epochs": 2}
    assert (summary["status"], summary["accuracy"]) == ("completed", None)
    assert "ended with train_loss" in hedgerow.report(folder.path).read_text()
    with pytest.raises(InputError, match="class-audit needs a validation set"):
        run("client=digits_app.client_app:app edge=class-audit", preset=None)


@pytest.mark.parametrize("model", ["", "model=numpy_app.py:first"])
def test_mods_state_and_evaluation_of_an_app_without_pytorch(run, model):
    settings = "client=numpy_app.py:app client.noise=0 topology.clients=4 edge=fedavg rounds=3"
    records = run(settings, model, preset=None).rounds()
    assert [record["calls"] for record in records] == [1, 3, 5]
    assert [record["eval_acc"] for record in records] == pytest.approx([1.5, 3, 4.5])


@pytest.mark.parametrize("edges", [0, 2])
def test_an_app_resumes_exactly(run, tmp_path, edges):
    settings = f"client=numpy_app.py:app client.noise=1 topology.edges={edges} attack=sign-flip"
    assert assert_resumes_exactly(tmp_path, settings, preset=None).rounds()[-1]["calls"] == 7


def test_an_app_built_from_a_numpy_client(run):
    folder = run("client=numpy_app.py:older training.lr=0.25 rounds=2", preset=None)
    assert_close(weights_of(folder), {"0": np.full(2, 0.5)}, 1e-9)
    assert (folder.rounds()[1]["eval_loss"], folder.summary()["train_loss"]) == (0.5, 0.5)


def test_the_audit_in_a_plain_flower_app_logs_whom_it_drops(project, caplog, capsys):
    server, client = (
        load_reference(f"{project}/digits_app/{side}_app.py:app") for side in ("server", "client")
    )

    def context(node):
        partition = {"partition-id": node, "num-partitions": 8}
        return Context(1, node, partition, RecordDict(), {"batch-size": 16, "local-epochs": 2})

    def answer(message):
        if message.metadata.message_type != "train":
            return RecordDict()
        return client(message, context(message.metadata.dst_node_id)).content

    torch.manual_seed(0)
    with caplog.at_level(logging.WARNING, "flwr"):
        server(InProcessGrid(range(8), answer), context(0))
    assert "Round 4: dropped node 5: mislabelled: what it calls" in caplog.text
    assert "'num-kept': 6, 'num-dropped': 2" in (printed := capsys.readouterr().out)
    assert "train_loss" in printed


def test_a_context_from_any_form_of_validation_set():
    model, inputs, labels = torch.nn.Linear(3, 3), torch.eye(3).repeat(30, 1), torch.arange(90) % 3
    rows = [{"img": x, "label": y} for x, y in zip(inputs, labels, strict=True)]
    weights = {"weight": np.eye(3, dtype=np.float32), "bias": np.zeros(3, np.float32)}
    for data in (
        (inputs.double().numpy(), labels.numpy()),
        torch.utils.data.TensorDataset(inputs, labels),
        torch.utils.data.DataLoader(rows, 7, shuffle=True),
    ):
        context = hedgerow.StrategyContext.from_torch(model, data, lr=1)
        assert (context.logits([weights])[0].argmax(axis=1) == context.labels).all()
        assert context.train(weights)["weight"][0, 0] > 1
