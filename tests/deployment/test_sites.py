"""What an edge and a client do with each message, with no network between them."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest

import hedgerow
from clients.tasks.classification import Classification
from edge.messages import Envelope, RoundRequest
from edge.transport.codec import wrapped
from fl_app.deploy.client import Client
from fl_app.deploy.edge import Edge
from fl_app.deploy.hosting import Host
from fl_app.deploy.setup import setup_of
from fl_app.deploy.status import Status
from fl_app.deploy.stored_run import run_folder
from fl_app.errors import InputError
from fl_app.experiment.runtime import Runtime
from fl_app.runs.folder import read_tensors
from tests.fl_app.test_flower_apps import NUMPY_APP
from tests.manual import write_examples
from tests.rehearsal import local_data
from tests.support import carried, patients, run_here, run_until, write_pictures

OWN = """
from os import system
from torch import nn
def line(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))
"""


def client(federation, name="alice"):
    bundle = federation.bundle(name)
    return Client(bundle, bundle.participant(), Status(name=name, role="client"), stays=True)


def edge(federation):
    """Whose messages go straight to its clients."""
    host = Host(federation.bundle("north"), federation.bundle("north").participant())
    clients = {n: client(federation, name) for n, name in host.names.items()}

    def ask(requests, header, **terms):
        tasks = {node: replace(header, requests=[r]) for r in requests for node in r.nodes}
        return {node: reply_of(clients[node], task) for node, task in tasks.items()}

    host.remote.ask = ask
    return Edge(host, Status(name="north", role="edge"), stays=True)


def reply_of(site, task):
    return carried(site.answer(carried(task), {})).replies[0]


def message(federation, number=1, run="a", kind="train", change=lambda setup: None):
    data = local_data(federation, "server")
    source, spec, splits = data.of_server()
    runtime = Runtime(data.config, Classification.of(source, spec), splits.scoring)
    setup = setup_of(runtime, not data.participant.paths, frozenset()).model_dump(mode="json")
    change(setup)
    model, settings = runtime.trainer.initial_weights, {"bias": [0.0] * runtime.task.outputs}
    request = RoundRequest(
        kind=kind,
        round=number,
        step=number,
        nodes=[],
        model=model,
        settings=settings if kind == "final" else {},
    )
    return Envelope(run=run * 32, setup=json.dumps(setup).encode(), requests=[request])


def test_an_edges_history_survives_restarts_and_repeats_and_belongs_to_one_run(federation):
    federation.plan["set"]["edge"] = "accuracy-filter"  # whose weights show its history
    federation.issue()

    def report(number, run="a"):
        return reply_of(edge(federation), message(federation, number, run)).report

    first_time = [report(number) for number in (1, 2, 3)]
    assert [report(2), report(3)] == first_time[1:]
    assert report(3, run="b") != first_time[2]


@pytest.mark.parametrize("method", ["personal.py:PersonalHead", "numpy_app.py:app"])
def test_a_clients_state_survives_restarts_and_a_repeated_round(federation, method):
    (write_examples(federation.home) / "numpy_app.py").write_text(NUMPY_APP)
    options = {"noise": 0} if "app" in method else {}
    federation.plan["set"] |= {"client": {"name": method} | options, "attack.clients": 0}
    federation.issue()
    (federation.home / method.partition(":")[0]).unlink()

    def count(number):
        task = message(federation, number)
        if options:
            task = replace(task, requests=[replace(task.requests[0], model={"0": np.zeros(2)})])
        return reply_of(client(federation), task).metrics["calls" if options else "rounds_trained"]

    assert list(map(count, (1, 2, 3, 2, 3, 4))) == [1, 2, 3, 2, 3, 4]


def test_frozen_weights_from_an_earlier_run_are_checked_and_kept_with_the_result(
    federation, simulate
):
    earlier = simulate("rounds=1")
    federation.plan["set"] |= {"model.train": "head", "model.weights": str(earlier.path)}
    federation.issue()
    assert list(reply_of(client(federation), message(federation)).model) == ["7.weight", "7.bias"]
    assert not reply_of(client(federation), message(federation, kind="final")).error
    kept, first = (
        read_tensors(path / "model.safetensors")[0]
        for path in (federation.bundle("alice").result, earlier.path)
    )
    assert np.array_equal(kept["0.weight"], first["0.weight"])
    other = message(federation, change=lambda setup: setup.update(base="another"))
    assert "frozen weights" in reply_of(client(federation), other).error


@pytest.mark.parametrize(
    ("section", "settings"),
    [
        ("model", {"name": "this:s"}),
        ("model", {"name": "HOME/trap.py:build"}),
        ("model", {"name": "own.py:system", "command": "touch sprung"}),
        ("model", {"name": "quantum", "qnode": "HOME/trap.py:build"}),
        ("model", {"name": "quantum", "arguments": {"device": "elsewhere.remote"}}),
        ("model", {"name": "timm:local-dir:HOME"}),
        ("model", {"name": "timm:test_resnet", "checkpoint_path": "trap"}),
        ("model", {"name": "cnn", "weights": "HOME"}),
        ("model", {"name": "own.py:line", "file": "HOME/trap.py"}),
        ("client", {"name": "HOME/trap.py:build"}),
        ("data", {"name": "HOME/trap.py:build"}),
        ("data", {"name": "HOME"}),
        ("data", {"name": "digits", "partition": {"name": "HOME/trap.py:build"}}),
        ("outliers", {"data": "HOME"}),
        ("edge", {"name": "fedavg", "then": {"name": "HOME/trap.py:build"}}),
    ],
)
def test_a_config_from_above_can_name_no_other_code_or_file(
    federation, monkeypatch, section, settings
):
    monkeypatch.chdir(home := federation.home)
    (home / "own.py").write_text(OWN)
    (home / "trap.py").write_text("open('sprung', 'w')")
    federation.plan["set"]["model"] = "own.py:line"
    federation.issue()
    site = edge(federation) if section == "edge" else client(federation)
    assert reply_of(site, message(federation)).model
    settings = json.loads(json.dumps(settings).replace("HOME", str(home)))
    task = message(federation, change=lambda setup: setup["settings"].update({section: settings}))
    error = reply_of(site, task).error
    assert error.startswith("cannot take part")
    assert "this site lists" in error or "does not list" in error
    assert not (home / "sprung").exists()
    assert "this" not in sys.modules


def test_a_site_refuses_a_plug_in_that_it_has_struck_out_or_that_differs(federation):
    (federation.home / "own.py").write_text(OWN)
    federation.plan["set"]["model"] = "own.py:line"
    federation.issue()
    federation.bundle("alice").plug_in_list.write_text("# plugins/own.py:line\n")
    (federation.bundle("bob").path / "plugins/own.py").write_text(OWN + "# older\n")
    report = reply_of(edge(federation), message(federation, kind="join")).report
    reasons = {report.members[n]: why for n, why in report.refusals.items()}
    assert "own.py:line is not among the plug-ins" in reasons["alice"]
    assert "copy of own.py:line differs" in reasons["bob"]


def test_a_result_outlasts_a_change_to_its_models_code(federation):
    (federation.home / "own.py").write_text(OWN)
    federation.plan["set"]["model"] = "own.py:line"
    federation.issue()
    assert not reply_of(client(federation), message(federation, kind="final")).error
    bundle, images = federation.bundle("alice"), np.zeros((1, 8, 8, 3), np.uint8)
    before = hedgerow.load_model(bundle.result)(images)
    (bundle.plug_ins / "own.py").write_text(OWN.replace("classes))", "classes), nn.Tanh())"))
    assert hedgerow.load_model(bundle.result)(images).equal(before)
    assert hedgerow.load_model(bundle.path.rename(federation.home / "moved") / "result")(
        images
    ).equal(before)


def test_a_message_that_is_not_hedgerows_is_answered_and_nothing_more(federation):
    federation.issue()
    assert client(federation)(wrapped(b"import this"))[1] is False


def test_rehearsals_and_real_data_never_mix(federation):
    federation.issue()
    real = message(federation, change=lambda setup: setup.update(is_rehearsal=False))
    assert "this bundle names none" in reply_of(client(federation), real).error
    rehearsal = message(federation)
    federation.give_paths()
    federation.issue()
    assert "only rehearses" in reply_of(client(federation), rehearsal).error


@pytest.mark.parametrize(
    ("column", "header", "told"),
    [
        ("cost", True, "column cost"),
        ("outcome", True, "1 of its examples have a class"),
        ("town", False, "needs it"),
    ],
)
def test_a_refusal_names_its_cause_but_no_file_or_cell(federation, column, header, told):
    for site in federation.give_paths().values():
        site |= {kind: "patients.csv" for kind in ("test", "validation", "data") if kind in site}
    federation.plan |= {"experiment": {"data": {"label": "outcome"}}, "set": {}}
    federation.issue()
    patients(60).to_csv(federation.bundle("server").path / "patients.csv", index=False)
    own = patients(60).astype({"cost": object})
    own.loc[0, column] = "Jane Doe"
    own.to_csv(federation.bundle("alice").path / "patients.csv", index=False, header=header)
    error = reply_of(site := client(federation), message(federation)).error
    assert told in error
    assert "Jane Doe" in str(site.refusal)
    assert "Jane" not in error
    assert "patients" not in error


def test_with_real_data_the_config_does_not_tell_whom_an_edge_will_ask(federation):
    for name, site in federation.give_paths().items():
        site |= (
            {"clients": {f"c{n}": {"data": "pictures"} for n in range(12)}}
            if name == "north"
            else {}
        )
    federation.plan["set"] |= {"topology.participation": 0.5, "edge": "fedavg"}
    federation.issue()
    for name, folder in [("server", "test"), ("server", "validation"), ("north", "validation")]:
        write_pictures(federation.bundle(name).path / folder)

    def asked():
        return [
            [n for n, _ in reply_of(edge(federation), message(federation, r)).report.verdicts]
            for r in (1, 2, 3)
        ]

    assert asked() != asked()


def test_the_server_sets_a_finished_run_aside_and_never_mixes_an_unfinished_one(federation):
    federation.plan["set"] |= {"rounds": 3}
    federation.issue()
    run_until(run_folder(local_data(federation, "server")), 2)
    federation.plan["set"] |= {"rounds": 4}
    federation.issue()
    assert run_folder(local_data(federation, "server")).completed_rounds() == 1
    federation.plan["set"]["training.lr"] = 0.5
    federation.issue()
    with pytest.raises(InputError, match=r"unfinished run .* training\.lr"):
        run_folder(local_data(federation, "server"))
    run_here(federation.run)
    assert run_folder(local_data(federation, "server")).completed_rounds() == 0
    [earlier] = (federation.bundle("server").path / "earlier").iterdir()
    assert len((earlier / "rounds.jsonl").read_text().splitlines()) == 3
