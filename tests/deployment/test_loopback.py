"""Whole deployments, as processes on this machine."""

import json
import shutil

import pandas as pd
import psutil
import pytest
import yaml

import hedgerow as api
from tests.processes import family, hedgerow
from tests.rehearsal import NAMES, Rehearsal
from tests.support import patients

pytestmark = pytest.mark.xdist_group("flower")


def test_a_rehearsal_equals_its_simulation_and_each_site_gets_its_due(tmp_path):
    with Rehearsal(tmp_path, {"rounds": 3, "data.local_test": 0.2}) as federation:
        federation.issue()
        federation.start(*NAMES[:-1])
        federation.until(
            lambda: (
                [m.name for m in federation.status("server").members if m.awaited]
                == ["south", "dan"]
            )
        )
        status = json.loads(
            hedgerow("deploy", "status", federation.bundle("server").path, "--json")
        )
        assert [member["name"] for member in status["members"] if not member["connected"]] == [
            "dan"
        ]
        for name, process in federation.processes.items():
            sockets = psutil.Process(process.pid).net_connections("all")
            assert sum(c.status == "LISTEN" for c in sockets) == (
                name in ("server", "north", "south")
            )
            assert not family(process)
        federation.start("dan")
        federation.finish()
        simulated = federation.assert_equals_its_simulation()
        real, expected = (pd.read_csv(run.clients_file) for run in (federation.run, simulated))
        pd.testing.assert_frame_equal(real.iloc[:, 3:8], expected.iloc[:, 3:8])
        assert (real.iloc[:, 8:] > 0.6).all(axis=None)  # long training magnifies the last bits
        assert (set(real.name), set(real.edge)) == (
            {"alice", "bob", "carol", "dan"},
            {"north", "south"},
        )
        assert real.rounds_dropped.any()
        for row in real.itertuples():
            result = federation.bundle(row.name).result
            own = pd.read_csv(result / "clients.csv").iloc[0]
            assert (own.accuracy, own.rounds_dropped) == (row.accuracy, row.rounds_dropped)
            assert federation.log(row.name).count("Dropped in round") == row.rounds_dropped
        images = api.load_model(result).preprocessing.example(3)
        assert api.load_model(result)(images).equal(api.load_model(federation.run.path)(images))
        assert not api.load_model(result, client=row.name)(images).equal(
            api.load_model(result)(images)
        )


@pytest.mark.slow
def test_sites_that_stay_serve_own_tables_through_changes_of_members_and_experiment(tmp_path):
    with Rehearsal(tmp_path, {}) as federation:
        clients = {name: {"data": "own.csv"} for name in ("alice", "bob")}
        edge = {"address": federation.plan["edges"]["north"]["address"], "validation": "own.csv"}
        federation.plan["server"] |= {"test": "own.csv", "validation": "own.csv"}
        federation.plan |= {"edges": {"north": edge | {"clients": clients}}, "set": {"threads": 1}}
        federation.plan["experiment"] = {"rounds": 100_000, "data": {"label": "outcome"}}
        federation.issue()
        for name in ("server", "north", "alice", "bob"):
            frame = patients(200).replace({"ill": "sick"} if name == "bob" else {})
            frame.to_csv(federation.bundle(name).path / "own.csv", index=False)
        federation.start("north", "alice", "bob", "server", stay=True)
        federation.until(federation.run.completed_rounds)
        for name in ("bob", "north", "server"):
            assert "cannot take part: it has the class sick" in federation.log(name)

        # Only the edge learns of the change.
        untouched = (description := federation.bundle("server").description).read_bytes()
        clients["erin"] = clients.pop("bob")
        shutil.copytree(
            tmp_path / "bundles",
            tmp_path / "master",
            ignore=shutil.ignore_patterns("run", "history", ".*"),
        )
        federation.issue("master")
        shutil.copytree(tmp_path / "master/erin", federation.bundle("erin").path)
        patients(90).to_csv(federation.bundle("erin").path / "own.csv", index=False)
        shutil.copy(tmp_path / "master/north/participant.json", federation.bundle("north").path)
        federation.start("erin", stay=True)
        federation.until(
            lambda: any(
                row["name"] == "erin" and row["kept"] == "1" for row in federation.run.decisions()
            )
        )
        assert description.read_bytes() == untouched
        federation.until(lambda: "unknown there, or revoked" in federation.log("bob"))

        def change(**settings):
            file = federation.bundle("server").experiment
            file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | settings))

        federation.processes["server"].terminate()
        assert federation.processes["server"].wait(30) == 0
        change(rounds=federation.run.completed_rounds() + 1)
        federation.start("server", stay=True)
        federation.until(
            lambda: (
                "Waiting until" in federation.log("server").rpartition("Report:")[2]
                and (federation.run.path / "report.html").exists()
            )
        )
        change(rounds=2, edge={"name": "median"})
        federation.until(lambda: federation.log("server").count("Report:") == 2)
        assert {row["score"] for row in federation.run.decisions() if row["tier"] == "edge"} == {""}
        for name in ("server", "alice"):
            assert len(list((federation.bundle(name).path / "earlier").iterdir())) == 1
        page = (federation.run.path / "report.html").read_text()
        assert "digits" not in page
        assert "INFO" not in federation.logs()
        assert "no attackers" not in page
        new = patients(40).dropna()
        assert api.predict(federation.bundle("erin").result, new).equals(
            api.predict(federation.run.path, new)
        )
