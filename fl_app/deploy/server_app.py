"""The ServerApp of a deployed global server or edge, on that participant's own SuperLink."""

import logging
import socket
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from edge.transport.proxy import Proxy
from edge.transport.relay import serve
from edge.transport.remote_nodes import Member, RemoteNodes
from fl_app.deploy.bundle import Bundle, Hosting
from fl_app.deploy.local_data import LocalData
from fl_app.deploy.plan import host_and_port
from fl_app.deploy.roles import EdgeServer, be_global_server
from fl_app.deploy.status import log_to
from fl_app.errors import InputError
from fl_app.launch.outcome import report_outcome
from strategies.flower_private import register_nodes

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    home, bundle = (Path(str(context.run_config[key])) for key in ("home", "bundle"))
    log_to(home)
    report_outcome(home, lambda: _host(Bundle(bundle), home, grid, int(context.run_config["port"])))


def _host(bundle: Bundle, home: Path, grid: Grid, port: int) -> None:
    participant, config = bundle.open()
    assert participant.hosting
    remote = _open_nodes(bundle, participant.hosting, grid, port)
    data = LocalData(bundle, participant, config)
    if participant.role == "server":
        be_global_server(data, remote)
    else:
        serve(home / "relay.sock", EdgeServer(data, remote))


def _open_nodes(bundle: Bundle, hosting: Hosting, grid: Grid, port: int) -> RemoteNodes:
    """The SuperLink starts empty each time, so the bundle alone says who may join."""
    keys = {number: known.key.encode() for number, known in hosting.members.items()}
    nodes = register_nodes(port, bundle.authority, keys.values())
    members = {n: Member(known.name, nodes[keys[n]]) for n, known in hosting.members.items()}
    proxy = Proxy(port, bundle.authority, nodes, hosting.cap)
    proxy.open(_listener(hosting.address), bundle.certificate, bundle.certificate_key)
    logging.getLogger("hedgerow").info("Listening at %s", hosting.address)
    return RemoteNodes(grid, proxy, members, hosting.deadline, hosting.quorum)


def _listener(address: str) -> socket.socket:
    """Unless it is loopback, on every interface: a host's public name is often not its own."""
    host, port = host_and_port(address)
    is_loopback = host in ("localhost", "::1") or host.startswith("127.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host if is_loopback else "", port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
