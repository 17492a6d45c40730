"""A server that is not Hedgerow's: Flower's own SuperLink, which offers its nodes an app."""

import subprocess

import pytest
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_ssh_private_key,
)

from fl_app.interface import child_processes
from tests import bare_flower
from tests.processes import wait_for

SERVER = """
import pathlib, time
from flwr.app import Message, RecordDict
from flwr.serverapp import ServerApp

app = ServerApp()

@app.main()
def main(grid, context):
    while not (nodes := list(grid.get_node_ids())):
        time.sleep(0.2)
    list(grid.send_and_receive([Message(RecordDict(), nodes[0], "train")]))
    pathlib.Path(context.run_config["home"], "answered").touch()
"""
CLIENT = """
from flwr.clientapp import ClientApp
open({marker!r}, "w").close()
app = ClientApp()
"""


@pytest.mark.slow
@pytest.mark.parametrize("node", ["hedgerow", "flower-supernode"])
def test_a_site_runs_no_app_of_its_servers_though_a_supernode_does(federation, node):
    federation.issue()
    home, site, edge = federation.home, federation.bundle("alice"), federation.bundle("north")
    address, env = federation.plan["edges"]["north"]["address"], child_processes.environment(home)
    port = int(address.rpartition(":")[2])
    app = bare_flower.write_app(home, "theirs:app", "offered:app", {"home": str(home)})
    (app / "theirs.py").write_text(SERVER)
    (app / "offered.py").write_text(CLIENT.format(marker=str(home / "ran")))
    bare_flower.write_connection(home, port, **{"root-certificates": str(edge.authority)})
    superlink = [
        "flower-superlink",
        "--host=127.0.0.1",
        f"--port={port}",
        "--enable-supernode-auth",
    ]
    superlink += [f"--ssl-ca-certfile={edge.authority}", f"--ssl-certfile={edge.certificate}"]
    superlink += [f"--ssl-keyfile={edge.certificate_key}"]
    supernode = [
        node,
        f"--superlink={address}",
        f"--root-certificates={edge.authority}",
        "--host=127.0.0.1",
    ]
    supernode += [
        f"--port={bare_flower.free_port()}",
        f"--auth-supernode-private-key={site.node_key}",
    ]
    (home / "key.pub").write_bytes(in_openssh_form(site.node_key))
    with federation, child_processes.guarded(superlink, home, env) as link:
        bare_flower.wait_for_port(port, link, home)
        for command in (["supernode", "register", home / "key.pub"], ["run", app]):
            subprocess.run(["flwr", *command], env=env, cwd=home, check=True, capture_output=True)
        with child_processes.guarded(
            federation.command("alice") if node == "hedgerow" else supernode, home, env
        ):
            wait_for((home / "answered").exists, 120, lambda: child_processes.log_tail(home, 40))
    assert (home / "ran").exists() == (node != "hedgerow")


def in_openssh_form(private):
    key = load_ssh_private_key(private.read_bytes(), None).public_key()
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
