import stat
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from clients.data.images import ImageSpec
from edge.messages import Envelope, RoundRequest
from fl_app.deploy.local_data import LocalData
from fl_app.deploy.roles import Client, EdgeServer, RunSetup
from fl_app.errors import InputError
from fl_app.experiment.runtime import Runtime
from tests.fl_app.test_flower_apps import NUMPY_APP
from tests.manual import write_examples
from tests.rehearsal import NAMES, Rehearsal
from tests.support import carried, patients, write_pictures


@pytest.fixture
def federation(tmp_path):
    return Rehearsal(tmp_path, {})


def secrets(federation):
    return {file: file.read_bytes() for file in federation.home.glob("bundles/*/*.key")}


def local_data(federation, name):
    return LocalData(federation.bundle(name), *federation.bundle(name).open())


def test_each_bundle_holds_its_own_secrets_for_its_owner_alone(federation):
    assert {path.name for path in federation.issue().bundles} == set(NAMES)
    files = [*(federation.home / "bundles").rglob("*")]
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o700, 0o600}
    private = {file for file in files if file.is_file() and b"PRIVATE KEY" in file.read_bytes()}
    assert private == secrets(federation).keys()
    assert len(set(secrets(federation).values())) == 6 + 3
    assert {file.name for file in private if file.parent.name == "alice"} == {"node.key"}


def test_adding_and_revoking_changes_no_other_key_and_reuses_no_id(federation):
    federation.issue()
    before, ids = secrets(federation), federation.bundle("north").open()[0].hosting.members
    federation.plan["edges"]["north"]["clients"] = ["erin", "alice"]
    assert federation.issue().revoked == ["bob"]
    assert before.items() <= secrets(federation).items()
    members = {m.name: n for n, m in federation.bundle("north").open()[0].hosting.members.items()}
    assert members == {"erin": 4, "alice": min(ids)}

    federation.plan["edges"]["north"]["clients"].append("bob")
    federation.issue()
    assert (
        federation.bundle("bob").node_key.read_bytes() != before[federation.bundle("bob").node_key]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"server": {"address": "nowhere"}}, "server.address: must be HOST:PORT"),
        ({"server": {"address": "a:1", "deadline": 5}}, "longer than the edges'"),
        ({"server": {"address": "a:1", "quorum": 3}}, "quorum of 3"),
        ({"edges": {"e": {"adress": "a:2", "clients": ["x"]}}}, "edges.e.adress: .*'address'"),
        ({"edges": {"e": {"address": "a:2", "clients": ["../x"]}}}, "names a folder"),
        ({"edges": {"e": {"address": "a:2", "clients": ["E"]}}}, "two participants"),
        ({"set": {"edge": "oracle"}}, "only in simulation"),
        ({"set": {"attack": "alie"}}, "only in simulation"),
    ],
)
def test_a_wrong_federation_file_writes_nothing(federation, change, message):
    federation.plan |= change
    with pytest.raises(InputError, match=message):
        federation.issue()
    assert not (federation.home / "bundles").exists()


def test_own_files_take_the_global_servers_classes_and_size(federation, tmp_path):
    federation.give_paths()
    federation.issue()
    write_pictures(federation.bundle("alice").path / "pictures", ["B ", "d"], count=2)
    share = local_data(federation, "alice").training(
        ("a", "b", "c", "d"), ImageSpec(shape=(1, 4, 4))
    )
    assert (share.labels.tolist(), share.shape) == ([1, 1, 3, 3], (1, 4, 4))
    with pytest.raises(InputError, match="'d' is not one of the global server's"):
        local_data(federation, "alice").training(("a", "b"), ImageSpec(shape=(1, 4, 4)))


@pytest.mark.parametrize(
    "path", ["server.test", "server.validation", "north.validation", "bob.data"]
)
def test_with_one_path_given_all_are_required(federation, path):
    name, kind = path.split(".")
    del federation.give_paths()[name][kind]
    with pytest.raises(InputError, match=f"Missing: `{kind}` for {name}$"):
        federation.issue()


def test_real_sites_attack_only_if_the_federation_file_says_so(federation):
    federation.give_paths()
    assert federation.issue().bundles
    del federation.plan["set"]["attack.clients"]
    with pytest.raises(InputError, match="would poison your own data"):
        federation.issue()


def test_a_sites_deep_images_take_the_global_servers_scale(federation):
    federation.give_paths()
    federation.issue()
    (folder := federation.bundle("alice").path / "pictures/a").mkdir(parents=True)
    Image.fromarray(np.uint16([[0, 1000]])).save(folder / "0.png")
    spec = ImageSpec(shape=(1, 1, 2), ranges={"integer": (0, 4000)})
    assert local_data(federation, "alice").training("ab", spec).images.ravel().tolist() == [0, 64]


class DirectLink:
    """Hands an edge's messages straight to its clients."""

    quorum = 1

    def __init__(self, federation):
        known = federation.bundle("north").open()[0].hosting.members
        self.members = {
            n: Client(local_data(federation, member.name)) for n, member in known.items()
        }

    def ask(self, requests, heading, insist):
        tasks = {node: replace(heading, requests=[r]) for r in requests for node in r.nodes}
        return {node: self.members[node](carried(task)) for node, task in tasks.items()}


def first_request(own, number, run="a", is_rehearsal=True):
    setup = RunSetup(
        classes=tuple("0123456789"), spec=ImageSpec(shape=(1, 8, 8)), is_rehearsal=is_rehearsal
    )
    scoring = own.validation(setup.classes, setup.spec)["scoring"]
    model = Runtime(own.config, setup, scoring).trainer.initial_weights
    request = RoundRequest(round=number, step=number, nodes=[], model=model)
    return Envelope(run=run * 32, setup=setup.model_dump_json().encode(), requests=[request])


def test_an_edges_history_survives_restarts_and_repeats_and_belongs_to_one_run(federation):
    federation.plan["set"]["edge"] = "accuracy-filter"  # whose weights show its history
    federation.issue()
    own, link = local_data(federation, "north"), DirectLink(federation)

    def report(number, run="a"):
        return EdgeServer(own, link)(first_request(own, number, run)).report

    first_time = [report(number) for number in (1, 2, 3)]
    assert [report(2), report(3)] == first_time[1:]
    assert report(3, run="b") != first_time[2]


def test_a_site_with_other_frozen_weights_refuses_the_run(federation):
    federation.plan["set"]["model.train"] = "head"
    federation.issue()
    own = local_data(federation, "alice")
    task = first_request(own, 1)
    setup = RunSetup.model_validate_json(task.setup)
    for base in (Runtime(own.config, setup, None).network.digest, "another"):
        task = replace(task, setup=setup.model_copy(update={"base": base}).model_dump_json())
        with pytest.raises(InputError, match="frozen") if base == "another" else nullcontext():
            assert list(Client(own)(task).model) == ["7.weight", "7.bias"]


def test_sites_encode_their_tables_as_the_global_server_does(federation):
    for site in federation.give_paths().values():
        site |= {kind: f"{kind}.csv" for kind in ("test", "validation", "data") if kind in site}
    federation.plan |= {"experiment": {"data": {"label": "outcome"}}, "set": {}}
    federation.issue()
    frame = patients(90)
    frame[:60].to_csv(federation.bundle("server").path / "validation.csv", index=False)
    frame[60:].to_csv(federation.bundle("server").path / "test.csv", index=False)
    well = frame[60:].outcome == "well"
    own = frame[60:][well].iloc[:, ::-1].rename(columns=str.upper).assign(OUTCOME="WELL")
    own.to_csv(federation.bundle("alice").path / "data.csv", index=False, sep=";", decimal=",")
    source, spec, splits = (server := local_data(federation, "server")).of_server()
    share = local_data(federation, "alice").training(source.classes, spec)
    assert (server.config.model.name, set(share.labels)) == ("mlp", {1})
    assert np.array_equal(share.inputs, splits.test.inputs[well])


def test_a_site_with_no_data_of_its_own_refuses_a_real_run(federation):
    federation.issue()
    own = local_data(federation, "alice")
    with pytest.raises(InputError, match="would train on digits"):
        Client(own)(first_request(own, 1, is_rehearsal=False))


@pytest.mark.parametrize("client", ["personal.py:PersonalHead", "numpy_app.py:app"])
def test_a_clients_state_survives_restarts_and_a_repeated_round(federation, client):
    (write_examples(federation.home) / "numpy_app.py").write_text(NUMPY_APP)
    options = {"noise": 0} if "app" in client else {}
    federation.plan["set"] |= {"client": {"name": client} | options, "attack.clients": 0}
    federation.issue()
    own = local_data(federation, "alice")

    def count(number):
        task = first_request(local_data(federation, "north"), number)
        if options:
            task = replace(task, requests=[replace(task.requests[0], model={"0": np.zeros(2)})])
        return Client(own)(task).metrics["calls" if options else "rounds_trained"]

    assert list(map(count, (1, 2, 3, 2, 3, 4))) == [1, 2, 3, 2, 3, 4]
