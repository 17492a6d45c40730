"""Participants on hosts of their own: a network namespace each, and no folder in common.

Needs Linux, root and iproute2. Every address here belongs to a namespace that this file makes.
"""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

from strategies.accuracy_filter import EdgeStrategy
from strategies.state import Memory
from tests.deployment.bad_network import bad_network
from tests.rehearsal import NAMES, Rehearsal
from tests.support import ROOT, context, write_pictures

pytestmark = pytest.mark.namespaces

HOSTS = [*NAMES, "visitor"]
PORT = 9092


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def namespace(name):
    return f"hedgerow-{os.getpid()}-{name}"


def address(name):
    return f"10.77.0.{HOSTS.index(name) + 1}"


@pytest.fixture(scope="module", autouse=True)
def network():
    switch = namespace("switch")
    try:
        for name in ("switch", *HOSTS):
            ip("netns", "add", namespace(name))
        ip("-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        for name in HOSTS:
            peer = ("peer", "eth0", "netns", namespace(name))
            ip("-n", switch, "link", "add", f"to-{name}", "type", "veth", *peer)
            ip("-n", switch, "link", "set", f"to-{name}", "master", "bridge0", "up")
            ip("-n", namespace(name), "address", "add", f"{address(name)}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                ip("-n", namespace(name), "link", "set", link, "up")
        yield
    finally:
        for name in ("switch", *HOSTS):
            subprocess.run(["ip", "netns", "delete", namespace(name)], check=False)


@contextmanager
def cut_off(name):
    ip("-n", namespace("switch"), "link", "set", f"to-{name}", "down")
    yield
    ip("-n", namespace("switch"), "link", "set", f"to-{name}", "up")


class Hosts(Rehearsal):
    def __init__(self, home, settings, address=address):
        super().__init__(home, settings, lambda name: f"{address(name)}:{PORT}")
        self.programs = {}

    def command(self, name):
        """With its bundle mounted over the test's folder, it sees no other participant's files."""
        bundle, start = self.bundle(name).path, super().command(name)
        program = self.programs.get(name, start[:1])
        isolate = 'mount --bind "$0" "$1" && shift && exec "$@"'
        return [
            *("ip", "netns", "exec", namespace(name), "sh", "-c", isolate, bundle, self.home),
            *(*program, "deploy", "start", self.home),
        ]

    def kill_and_restart(self, name):
        self.processes[name].kill()
        self.processes[name].wait()
        (left := self.bundle(name).scratch / "left behind").touch()
        self.start(name)
        self.until(lambda: not left.exists())

    def release(self, name, number):
        (self.bundle(name).path / f"go-{number}").touch()

    def visit(self, server, member, stranger):
        """From another host, try the gate and every port that the server's host listens on."""
        table = subprocess.check_output(["ss", "-N", namespace(server), "-Hltn"], text=True)
        ports = sorted({int(line.split()[3].rpartition(":")[2]) for line in table.splitlines()})
        assert ports == [PORT]
        python = ["ip", "netns", "exec", namespace("visitor"), sys.executable]
        arguments = [self.home / "bundles", address(server), server, member, stranger, str(ports)]
        command = [*python, "-m", "tests.deployment.visitor", *arguments]
        return json.loads(subprocess.check_output(command, cwd=ROOT))


HELD = """
import time
from fl_app.deploy.client import Client
from fl_app.interface.cli import main

def held(self, task, request, train=Client._train):
    while not (self.bundle.path / f"go-{request.round}").exists():
        time.sleep(0.05)
    return train(self, task, request)

Client._train = held
main()
"""
"""A client that answers a round only when it is let, so that the test's step falls inside it."""


def test_kills_of_a_client_an_edge_and_the_server_change_nothing(tmp_path):
    with Hosts(tmp_path, {"rounds": 4}) as federation:
        federation.issue()
        federation.programs["dan"] = [sys.executable, "-c", HELD]
        federation.start("alice")
        federation.until(lambda: "Waiting for the server at" in federation.log("alice"))
        federation.start(*NAMES[1:])
        for number, (witness, victim) in enumerate(
            [("alice", "alice"), ("carol", "south"), ("bob", "server")], 1
        ):
            federation.until(lambda: f"Round {number}" in federation.log(witness))  # noqa: B023
            federation.kill_and_restart(victim)
            federation.release("dan", number)
        federation.release("dan", 4)
        federation.finish()
        federation.assert_equals_its_simulation()


MISBEHAVING = """
import numpy as np
from fl_app.interface.cli import main
from fl_app.deploy.client import Client

def misbehave(self, task, request, honestly=Client._train):
    bias = (reply := honestly(self, task, request)).model["0.bias"]
    faults = [bias * np.nan, bias[:1], np.random.rand(2_000_000), bias]
    reply.model["0.bias"] = faults[request.round - 1]
    return reply

Client._train = misbehave
main()
"""


def test_bad_replies_a_cut_off_edge_and_visitors(tmp_path):
    settings = {"rounds": 4, "edge": "accuracy-filter", "attack.clients": 0}
    with Hosts(tmp_path, settings) as federation:
        federation.plan["max_message_mb"] = 2
        federation.plan["server"]["deadline"] = 31
        for edge in federation.plan["edges"].values():
            edge["deadline"] = 30
        federation.plan["edges"]["north"]["clients"].append("former")
        federation.issue()
        federation.plan["edges"]["north"]["clients"].remove("former")
        assert federation.issue().revoked == ["former"]
        federation.programs["bob"] = [sys.executable, "-c", MISBEHAVING]
        federation.programs["dan"] = federation.programs["alice"] = [sys.executable, "-c", HELD]
        for name, number in [("dan", 1), ("dan", 3), ("dan", 4), ("alice", 1), ("alice", 4)]:
            federation.release(name, number)
        # From the bottom up, so that no deadline runs while processes are still starting.
        federation.start(*(name for name in NAMES if name != "server"))
        federation.until(
            lambda: all("Connected" in federation.log(c) for c in ("alice", "bob", "carol", "dan"))
        )

        answers = federation.visit("north", "alice", "former")
        assert answers.pop("own key") == 200
        # That call has displaced the real one, which comes back once the visitor is silent.
        federation.until(lambda: federation.log("alice").count("Connected") == 2)
        assert answers.pop("open ports") == [PORT]
        assert set(answers.values()) <= {401, 403, 413, "refused"}, answers

        federation.start("server")
        federation.until(lambda: federation.run.completed_rounds() >= 1)
        with cut_off("south"):
            federation.release("dan", 2)
            federation.release("alice", 2)
            answers = federation.visit("server", "-", "alice")
            federation.until(lambda: federation.run.completed_rounds() >= 2)
        # Or a fast machine would finish the run before the edge is back.
        federation.until(lambda: "Round 3" in federation.log("south"))
        federation.until(lambda: all(m.connected for m in federation.status("south").members))
        federation.release("alice", 3)
        assert answers.pop("open ports") == [PORT]
        assert set(answers.values()) <= {401, 403, "refused"}, answers
        federation.finish()

        rows = pd.read_csv(federation.run.decisions_file).fillna({"reason": ""})
        ids = {name: federation.bundle(name).open().number for name in ("alice", "bob", "south")}
        reasons = rows[rows.client == ids["bob"]].reason.tolist()
        assert "non-finite" in reasons[0]
        assert "wrong shape" in reasons[1]
        assert "cap of 2 MB" in reasons[2]
        assert rows[rows.client == ids["alice"]].score.notna().sum() == 4
        south = rows[(rows.tier == "server") & (rows.edge == ids["south"])].set_index("round")
        assert (south.kept[[1, 2, 4]].tolist(), south.reason[2]) == ([1, 0, 1], "no reply")
        assert all(record["updated"] for record in federation.run.rounds())
        [history] = federation.bundle("south").history.glob("*/4.safetensors")
        Memory(remembered := EdgeStrategy(context()), history.read_bytes())
        assert [len(scores) >= 2 for scores in remembered.accuracies.values()] == [True, True]


@pytest.mark.skipif(not Path("/dev/net/tun").exists(), reason="this kernel has no TUN devices")
def test_no_round_is_lost_to_100_ms_of_delay_and_1_percent_of_loss(tmp_path):
    far = {name: f"10.78.0.{n}" for n, name in enumerate(NAMES, 1)}
    with (
        bad_network(
            {namespace(name): far[name] for name in NAMES}, delay=0.1, loss=0.01
        ) as packets,
        Hosts(tmp_path, {"rounds": 3}, far.get) as federation,
    ):
        for host in (federation.plan["server"], *federation.plan["edges"].values()):
            host["listen"] = host["address"]
        federation.issue()
        federation.start(*NAMES)
        federation.finish()
        federation.assert_equals_its_simulation()
        assert packets["lost"] > 10
        assert min(record["seconds"] for record in federation.run.rounds()) > 0.8  # it was in use


def test_a_flat_federation_on_its_own_files_with_a_stop_on_sigterm(tmp_path):
    (tmp_path / "own.py").write_text(
        "from torch import nn\n"
        "def line(classes): return nn.Sequential(nn.Flatten(), nn.Linear(192, classes))\n"
    )
    settings = {"rounds": 2, "attack": None, "model": "own.py:line", "server": "class-audit"}
    with Hosts(tmp_path, settings) as federation:
        del federation.plan["edges"], federation.plan["set"]["attack.clients"]
        federation.plan["server"] |= {"test": "test", "validation": "validation"}
        federation.plan["clients"] = {name: {"data": "pictures"} for name in ("alice", "bob")}
        federation.issue()
        for name, folder in [
            ("server", "test"),
            ("server", "validation"),
            ("alice", "pictures"),
            ("bob", "pictures"),
        ]:
            write_pictures(federation.bundle(name).path / folder)
        federation.start("server", "alice")
        federation.until(lambda: "Waiting for bob (not connected)" in federation.log("server"))
        federation.processes["server"].terminate()
        assert federation.processes["server"].wait(30) == 0
        federation.start("server", "bob")
        federation.finish()
        assert federation.run.summary()["accuracy"] == 1
