"""A deployed federation on this machine: 1 global server, 2 edges and 4 clients."""

import subprocess

import pandas as pd
import yaml

from fl_app.deploy.bundle import Bundle
from fl_app.deploy.issuing import issue
from fl_app.deploy.local_data import LocalData
from fl_app.deploy.setup import read_experiment
from fl_app.deploy.status import read_status
from fl_app.runs.folder import RunFolder
from tests.bare_flower import free_port
from tests.processes import HEDGEROW, wait_for
from tests.support import assert_close, run_here, weights_of

EDGES = {"north": ["alice", "bob"], "south": ["carol", "dan"]}
NAMES = ["alice", "south", "server", "carol", "north", "bob", "dan"]
"""In an order that starts some before their server, and some after."""


def local_data(federation, name):
    """Under the global server's config as it is, and not as a site would check it."""
    server = federation.bundle("server")
    config = read_experiment(server, server.participant())
    return LocalData(federation.bundle(name), federation.bundle(name).participant(), config)


class Rehearsal:
    def __init__(self, home, settings, address=lambda name: f"127.0.0.1:{free_port()}"):
        self.home, self.processes = home, {}
        self.plan = {
            "experiment": "quickstart",
            "set": {"threads": 1, "device": "cpu", "attack.clients": 0.25} | settings,
            "server": {"address": address("server")},
            "edges": {
                name: {"address": address(name), "clients": [*EDGES[name]]} for name in EDGES
            },
        }
        self.run = RunFolder(home / "bundles/server/run")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def give_paths(self):
        """Turn the rehearsal into a federation on its own files. Returns each site's settings."""
        sites = {"server": self.plan["server"]}
        sites["server"] |= {"test": "test", "validation": "validation"}
        for name, edge in self.plan["edges"].items():
            edge["validation"] = "validation"
            edge["clients"] = {client: {"data": "pictures"} for client in edge["clients"]}
            sites |= {name: edge} | edge["clients"]
        return sites

    def issue(self, out="bundles"):
        (self.home / "federation.yaml").write_text(yaml.safe_dump(self.plan, sort_keys=False))
        return issue(self.home / "federation.yaml", self.home / out)

    def bundle(self, name):
        return Bundle(self.home / "bundles" / name)

    def command(self, name):
        return [HEDGEROW, "deploy", "start", str(self.bundle(name).path)]

    def status(self, name):
        return read_status(self.bundle(name))

    def start(self, *names, stay=False):
        for name in names:
            with (self.home / f"{name}.log").open("ab") as log:
                self.processes[name] = subprocess.Popen(
                    self.command(name) + ["--stay"] * stay, stdout=log, stderr=log
                )

    def log(self, name):
        return (self.home / f"{name}.log").read_text()

    def logs(self):
        return "\n".join(map(self.log, self.processes))

    def until(self, condition, seconds=300):
        def holds():
            failed = [name for name, process in self.processes.items() if process.poll()]
            assert not failed, self.logs()
            return condition()

        return wait_for(holds, seconds, self.logs)

    def finish(self, seconds=420):
        self.until(lambda: all(p.poll() == 0 for p in self.processes.values()), seconds)
        assert self.run.summary()["status"] == "completed"
        assert [record["round"] for record in self.run.rounds()] == [
            *range(1, self.run.config.rounds + 1)
        ]

    def assert_equals_its_simulation(self):
        simulated = run_here(RunFolder.create(self.home / "simulated", self.run.config))
        # Stacked clients round otherwise than single ones, and the audit's fitted weights pass
        # that on.
        assert_close(weights_of(self.run), weights_of(simulated), 1e-3)
        real, expected = (pd.read_csv(run.decisions_file) for run in (self.run, simulated))
        assert 0 in set(expected.kept)
        pd.testing.assert_frame_equal(real.iloc[:, :10], expected.iloc[:, :10], atol=1e-3)
        return simulated
