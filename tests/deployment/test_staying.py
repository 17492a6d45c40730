"""A global server that stays after its run, as processes on this machine."""

import pandas as pd
import pytest
import yaml

from tests.rehearsal import Rehearsal
from tests.support import write_pictures

pytestmark = [pytest.mark.xdist_group("flower"), pytest.mark.slow]

FOLDERS = {
    "server": ["test", "validation"],
    "north": ["validation"],
    "alice": ["pictures"],
    "bob": ["pictures"],
}
OWN = """
import os, hedgerow

class Tells(hedgerow.Client):
    def train(self, model):
        return super().train(model) | {"sleeps": os.environ.get("OMP_WAIT_POLICY") == "PASSIVE"}
"""


def deploy(federation, is_flat, **settings):
    federation.give_paths()
    federation.plan |= {"experiment": {"rounds": 2}, "set": settings}
    north = federation.plan.pop("edges")["north"]
    if is_flat:
        federation.plan["clients"] = north["clients"]
        federation.plan["server"]["deadline"] = 3
    else:
        federation.plan["edges"] = {"north": north | {"deadline": 3}}
    federation.issue()
    for name, folders in FOLDERS.items():
        for folder in folders:
            write_pictures(federation.bundle(name).path / folder)


def wait_until_idle(federation, times):
    federation.until(lambda: federation.log("server").count("Waiting until") == times)


@pytest.mark.parametrize("is_flat", [False, True])
def test_a_client_that_was_away_at_the_end_gets_its_result_on_return(tmp_path, is_flat):
    with Rehearsal(tmp_path, {}) as federation:
        (tmp_path / "own.py").write_text(OWN)
        deploy(federation, is_flat, client="own.py:Tells")
        others = ["alice"] if is_flat else ["alice", "north"]
        federation.start(*others)
        federation.start("server", stay=True)
        wait_until_idle(federation, 1)
        assert federation.run.rounds()[0]["sleeps"] == 1
        assert federation.processes["alice"].wait(30) == 0
        if is_flat:  # a restarted server remembers whom it owes
            federation.processes["server"].terminate()
            federation.processes["server"].wait(30)
            federation.start("server", stay=True)
        federation.start("bob")
        federation.until(
            lambda: all(federation.processes[name].poll() == 0 for name in ["bob", *others]), 90
        )
        own = pd.read_csv(federation.bundle("bob").result / "clients.csv").iloc[0]
        recorded = pd.read_csv(federation.run.clients_file).set_index("name")
        assert recorded.accuracy["bob"] == own.accuracy
        assert recorded.accuracy.notna().all()
        assert federation.run.summary()["status"] == "completed"


def test_changed_data_is_named_and_no_refusal_harms_the_finished_run(tmp_path):
    with Rehearsal(tmp_path, {}) as federation:
        deploy(federation, is_flat=True)
        federation.start("server", "alice", "bob", stay=True)
        wait_until_idle(federation, 1)
        server = federation.bundle("server")

        def stored():
            return {file: file.read_bytes() for file in server.run.rglob("*") if file.is_file()}

        def ask_for(rounds):
            idle = federation.log("server").count("Waiting until")
            settings = yaml.safe_load(server.experiment.read_text()) | {"rounds": rounds}
            server.experiment.write_text(yaml.safe_dump(settings))
            wait_until_idle(federation, idle + 1)
            return " ".join(federation.log("server").rpartition("Error:")[2].split())

        before = stored()
        for kind, rounds in (("test", 2), ("test", 3), ("validation", 3)):
            picture = server.path / kind / "dark/0.png"
            picture.rename(tmp_path / "aside.png")
            assert f"the {kind} data in {server.path / kind} has changed" in ask_for(rounds)
            assert stored() == before
            (tmp_path / "aside.png").rename(picture)

        pictures = [federation.bundle(name).path / "pictures" for name in ("alice", "bob")]
        for folder in pictures:
            folder.rename(folder.with_name("gone"))
        assert "too few sites" in ask_for(3)
        assert stored() == before
        for folder in pictures:
            folder.with_name("gone").rename(folder)
        ask_for(3)
        assert federation.run.summary()["status"] == "completed"
        assert federation.run.completed_rounds() == 3
        assert "digits" not in federation.run.config_file.read_text()
