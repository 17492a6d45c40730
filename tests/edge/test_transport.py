"""A gate, the links up to it and the asking of nodes, in one process on loopback."""

import asyncio
import logging
import select
import socket
import socketserver
import ssl
import sys
import threading
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from flwr.superlink.routers.fleet import node_auth

from edge.messages import Drop, Envelope, Reply, RoundRequest
from edge.transport import gate, remote_nodes, uplink
from edge.transport.codec import decode, encode, notices_in, unwrapped, wrapped
from edge.transport.flower_private import Signer, fleet
from edge.transport.gate import Gate
from edge.transport.remote_nodes import NotReadyError, RemoteNodes
from fl_app.deploy.bundle import Bundle
from fl_app.deploy.keys import new_certificate, new_node_key, public_half
from tests.processes import wait_for

MODEL = {"w": np.arange(4, dtype=np.float32)}


def echo(request, notices):
    return Reply(
        model={k: v + 1 for k, v in request.model.items()}, metrics={"round": request.round}
    )


class Server:
    def __init__(self, home, stack):
        self.bundle, self.stack = Bundle(home), stack
        self.bundle.make_certificate("127.0.0.1")
        self.keys = {n: new_node_key() for n in range(3)}
        self.calls, self.threads = [], []
        self.open(0)

    def open(self, port):
        self.remote = RemoteNodes(Gate(50_000_000), deadline=60, quorum=1)
        self.admit(0, 1)
        self.closing = self.stack.enter_context(ExitStack())
        listener = self.closing.enter_context(socket.create_server(("127.0.0.1", port)))
        self.port = listener.getsockname()[1]
        files = self.bundle.certificate, self.bundle.certificate_key
        self.closing.enter_context(self.remote.gate.opened(listener, *files))

    def admit(self, *numbers):
        self.remote.admit({n: (f"site-{n}", public_half(self.keys[n]).encode()) for n in numbers})

    def node(self, number, answer=echo, host="127.0.0.1", awaited=True):
        link = uplink.Uplink(f"{host}:{self.port}", self.keys[number], self.bundle.authority)

        def handle(content):
            [request] = decode(Envelope, unwrapped(content)).requests
            self.calls.append((number, request.round))
            reply = answer(request, notices_in(content)) if request.kind != "stop" else Reply()
            body = reply if isinstance(reply, Envelope) else Envelope(replies={0: reply})
            return wrapped(encode(body)), request.kind == "stop"

        def serve():
            with suppress(RuntimeError):  # which closing its client raises
                link.serve(handle)

        self.stack.callback(link._http.close)
        self.threads.append(thread := threading.Thread(target=serve, daemon=True))
        thread.start()
        if awaited:
            wait_for(lambda: self.remote.members[number].node.is_connected, 30)
        return link

    def ask(self, *nodes, number=1, model=MODEL, insist=False, **terms):
        request = RoundRequest(round=number, nodes=list(nodes), model=model)
        return self.remote.ask([request], Envelope(), insist=insist, **terms)

    def post(self, path, key, signer=None, ahead=0, padding=0):
        headers = Signer(key).headers(now := datetime.now(UTC) + timedelta(seconds=ahead))
        headers["flwr-signature"] = Signer(signer or key).headers(now)["flwr-signature"]
        body = fleet.ActivateNodeRequest(
            public_key=public_half(key).encode(), heartbeat_interval=30
        )
        return httpx.post(
            f"https://127.0.0.1:{self.port}{path}",
            content=body.SerializeToString() + bytes(padding),
            headers=headers | {"content-type": "application/protobuf"},
            verify=ssl.create_default_context(cafile=self.bundle.authority),
            timeout=60,
        )


@pytest.fixture
def server(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "hedgerow")
    for name in ("https", "all", "no"):
        for spelling in (f"{name}_proxy", f"{name.upper()}_PROXY"):
            monkeypatch.delenv(spelling, raising=False)
    monkeypatch.setattr(uplink, "_RETRY_SECONDS", 0.05)
    monkeypatch.setattr(remote_nodes, "_LOOK_SECONDS", 0.02)
    with ExitStack() as stack:
        yield Server(tmp_path, stack)


def test_a_model_of_many_objects_goes_to_all_and_a_notice_to_one(server):
    heard = {}
    for n in (0, 1):
        server.node(
            n, lambda request, notices, n=n: heard.update({n: notices}) or echo(request, notices)
        )
    model = {"w": np.random.default_rng(0).random(3_000_000, np.float32)}
    replies = server.ask(
        0,
        1,
        model=model,
        notices=lambda n: {0: {4: Drop("edge-dropped", "why", Drop("", "own"))}} if n == 0 else {},
    )
    assert all(np.array_equal(replies[n].model["w"], model["w"] + 1) for n in (0, 1))
    assert heard == {0: {0: {4: Drop("edge-dropped", "why", Drop("", "own"))}}, 1: {}}
    assert len(server.remote.gate.superlink._store) == 0
    server.remote.tell([RoundRequest(kind="stop", nodes=[0, 1])], Envelope(), 60)
    wait_for(lambda: not any(thread.is_alive() for thread in server.threads), 30)


def test_the_gate_passes_only_the_message_calls_of_known_keys(server, caplog):
    own, join = server.keys[0], "/v1/fleet/activate-node"
    for path in (
        "control/start-run",
        "fleet/get-fab",
        "fleet/get-run",
        "fleet/register-node",
        "runtime/get-nodes",
    ):
        assert server.post(f"/v1/{path}", own).status_code == 403
    assert server.post(join, server.keys[2]).status_code == 401
    assert "Refused a call from 127.0.0.1" in caplog.text
    assert server.post(join, own, signer=server.keys[2]).status_code == 401
    assert "6 s ahead of" in server.post(join, own, ahead=6.4).text
    assert not server.remote.members[0].node.is_connected
    assert server.post(join, own, padding=9 << 20).status_code == 413
    assert [server.post(join, own).status_code for _ in range(2)] == [200, 200]


@pytest.mark.parametrize(("error", "words"), [(3600, "ahead of"), (-3600, "behind")])
def test_a_wrong_clock_is_named_and_made_up_for(server, monkeypatch, caplog, error, words):
    monkeypatch.setattr(
        uplink, "time", SimpleNamespace(time=lambda: time.time() + error, sleep=time.sleep)
    )
    server.node(0)
    assert server.ask(0)[0].model
    assert f" s {words} its server's" in caplog.text


def test_a_node_trusts_only_its_own_servers_authority(server):
    server.bundle.authority.write_bytes(new_certificate("127.0.0.1")[0])
    link = server.node(0, awaited=False)
    wait_for(lambda: "not the one that this bundle trusts" in link.problem, 30)


def test_adding_and_revoking_need_no_restart(server):
    first, newcomer = server.node(0), server.node(2, awaited=False)
    wait_for(lambda: "unknown" in newcomer.problem, 30)
    server.admit(2)
    assert list(server.ask(0, 2)) == [2]
    with pytest.raises(uplink.LinkError, match="revoked"):
        first._post("deactivate-node", fleet.DeactivateNodeRequest())


def test_an_absent_node_costs_one_deadline_and_is_waited_for_again_once_back(server):
    server.node(0)
    server.remote.deadline = 0.2
    assert list(server.ask(0, 1)) == [0]
    server.remote.deadline = 1e6
    assert list(server.ask(0, 1)) == [0]
    server.node(1)
    assert sorted(server.ask(0, 1)) == [0, 1]


def test_an_edge_with_no_clients_says_so_and_is_not_waited_for(server):
    server.remote.deadline = 0.1
    for _ in range(2):
        with pytest.raises(NotReadyError, match="0 of its clients are there"):
            server.ask(0, 1)
        server.remote.deadline = 1e6
    server.node(0)
    server.node(1, lambda *_: Envelope(error="0 of its clients are there"))
    replies = server.ask(0, 1, insist=True)
    assert (bool(replies[0].model), replies[1].error) == (True, "0 of its clients are there")


def test_a_needed_node_that_is_slow_is_waited_for_and_trains_once(server, caplog):
    server.remote.deadline = 0.05
    server.node(
        0, lambda *asked: wait_for(lambda: "past the deadline" in caplog.text, 30) and echo(*asked)
    )
    assert server.ask(0)[0].model
    assert server.calls == [(0, 1)]
    assert server.remote.members[0].is_late


def test_a_late_reply_is_never_counted_in_a_later_round(server, caplog):
    go = threading.Event()
    server.node(0, lambda *asked: wait_for(lambda: (1, 1) in server.calls, 30) and echo(*asked))
    server.node(1, lambda *asked: go.wait(60) and echo(*asked))
    server.remote.deadline = 0.1
    assert list(server.ask(0, 1)) == [0]
    server.remote.deadline = 60
    go.set()
    assert server.ask(0, 1, number=2)[1].metrics == {"round": 2}
    assert "is too short for those at work" in caplog.text
    assert "Too late" in caplog.text


def test_a_node_that_restarts_mid_round_gets_its_message_again(server):
    def die(request, notices):
        server.node(0, awaited=False)
        raise RuntimeError

    server.node(0, die)
    assert server.ask(0, insist=True)[0].model
    assert server.calls == [(0, 1)] * 2


def test_of_two_processes_with_one_key_the_first_stands_by(server):
    first = server.node(0, lambda *_: Reply(error="the first"))
    second = server.node(0)
    wait_for(lambda: second.problem is None, 30)
    assert server.ask(0)[0].model
    wait_for(lambda: "another process" in (first.problem or ""), 30)
    assert server.ask(0)[0].model
    server.remote.tell([RoundRequest(kind="stop", nodes=[0])], Envelope(), 60)
    wait_for(lambda: first.problem is None, 30)
    assert server.ask(0)[0].error == "the first"


@pytest.mark.parametrize("values", [np.random.default_rng(0).random(400_000), np.zeros(4_000_000)])
def test_a_reply_over_the_cap_costs_its_sender_the_round(server, values):
    server.remote.gate.cap = 1_000_000 if values.any() else 20_000_000
    server.node(
        0, lambda request, notices: Reply(model={"w": values} if request.round == 1 else MODEL)
    )
    assert "larger than the cap" in server.ask(0)[0].error
    assert server.ask(0, number=2)[0].model


def test_an_unreadable_reply_costs_its_sender_the_round(server):
    server.node(0, lambda *_: Envelope())
    assert "unreadable" in server.ask(0)[0].error


def test_a_node_behind_a_proxy_that_cuts_its_connections(server, monkeypatch):
    tunnels = []

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            tunnels.append(self.rfile.readline().split()[:2])
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(("127.0.0.1", server.port)) as above, suppress(OSError):
                ends, passed = {self.connection: above, above: self.connection}, 0
                while passed < 7_000_000:
                    [end, *_], _, _ = select.select(list(ends), [], [])
                    if not (data := end.recv(1 << 16)):
                        return
                    ends[end].sendall(data)
                    passed += len(data)
                cuts.append(passed)

    cuts, proxy = [], socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel)
    proxy.daemon_threads = True
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    server.stack.callback(proxy.server_close)
    server.stack.callback(proxy.shutdown)
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.server_address[1]}")
    server.node(0, host="hub.invalid")
    model = {"w": np.random.default_rng(0).random(5_000_000, np.float32)}
    assert np.array_equal(server.ask(0, model=model)[0].model["w"], model["w"] + 1)
    assert cuts
    assert server.calls == [(0, 1)]
    assert tunnels[0] == [b"CONNECT", f"hub.invalid:{server.port}".encode()]


@pytest.mark.parametrize(
    "settings",
    [
        {"HTTPS_PROXY": "{proxy}", "NO_PROXY": "127.0.0.0/8"},
        {"HTTPS_PROXY": "{proxy}", "NO_PROXY": "fd00::/8,[::1],127.0.0.1"},
        {"ALL_PROXY": "socks5://{proxy}", "NO_PROXY": "127.0.0.1"},
    ],
)
def test_a_node_goes_straight_to_a_server_that_is_among_the_exceptions(
    server, monkeypatch, settings
):
    with socket.socket() as closed:  # bound but not listening, so this proxy refuses all calls
        closed.bind(("127.0.0.1", 0))
        for name, value in settings.items():
            monkeypatch.setenv(name, value.format(proxy=f"127.0.0.1:{closed.getsockname()[1]}"))
        link = server.node(0, awaited=False)
        wait_for(lambda: link.problem != "starting", 30)
    assert link.problem is None


@pytest.fixture
def clock(monkeypatch):
    """Adding to its `ahead` moves time on for the gate, its event loop, Flower and the nodes.

    Name it before `server`, which starts that loop.
    """
    clock = SimpleNamespace(ahead=0.0, sleep=time.sleep)
    clock.time = lambda: time.time() + clock.ahead
    clock.monotonic = lambda: time.monotonic() + clock.ahead
    for module in (gate, uplink):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setitem(sys.modules, "uvloop", None)  # whose clock cannot be replaced
    monkeypatch.setattr(asyncio.BaseEventLoop, "time", lambda loop: clock.monotonic())
    monkeypatch.setattr(node_auth, "now", lambda: datetime.fromtimestamp(clock.time(), UTC))
    return clock


def test_a_large_reply_arrives_over_a_slow_link(clock, server, monkeypatch):
    bytes_a_second, answer, seemed_connected = 100_000 / 8, Gate.__call__, []
    node = server.remote.members[0].node

    async def answer_slowly(self, scope, receive, send):
        async def receive_slowly():
            seemed_connected.append(node.is_connected)
            part = await receive()
            clock.ahead += len(part.get("body", b"")) / bytes_a_second
            return part

        await answer(self, scope, receive_slowly, send)

    # One request at a time, or time could leap between another's signing and its arrival.
    monkeypatch.setattr(uplink, "_AT_ONCE", 1)
    monkeypatch.setattr(uplink.Uplink, "_beat", lambda link, ended: None)
    server.node(0)
    monkeypatch.setattr(Gate, "__call__", answer_slowly)
    server.remote.deadline = 20
    model = {"w": np.random.default_rng(0).random(5 << 20, np.float32)}
    assert np.array_equal(server.ask(0, model=model)[0].model["w"], model["w"] + 1)
    assert 1 <= clock.ahead / (model["w"].nbytes / bytes_a_second) < 1.1  # it was sent once
    assert all(seemed_connected)
    assert server.post("/v1/fleet/activate-node", server.keys[1]).status_code == 401  # too old


def test_a_request_that_stops_halfway_is_given_up(clock, server):
    headers = Signer(server.keys[0]).headers(datetime.now(UTC))
    headers |= {"host": "127.0.0.1", "content-length": "1000", "expect": "100-continue"}
    lines = ["POST /v1/fleet/activate-node HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items())]
    trust = ssl.create_default_context(cafile=server.bundle.authority)
    plain = socket.create_connection(("127.0.0.1", server.port), timeout=20)
    with trust.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + bytes(500))
        assert b" 100 " in connection.recv(1000)  # the gate has begun to read the body
        received = b""
        for _ in range(100):
            clock.ahead += 60
            if select.select([connection], [], [], 0.2)[0]:
                if not (more := connection.recv(1000)):
                    break
                received += more
        else:
            pytest.fail("the gate kept the connection")
    assert received.startswith(b"HTTP/1.1 408")


def test_nothing_is_kept_of_a_reply_whose_sender_died_halfway(server):
    link, superlink = server.node(0), server.remote.gate.superlink
    insist, pushed = link._post_with_retries, []

    def die_after_one_piece(call, request):
        if call == "push-object":
            pushed.append(request.object_id)
            if request.object_id != pushed[0]:
                raise RuntimeError
        return insist(call, request)

    link._post_with_retries = die_after_one_piece
    request = RoundRequest(round=1, nodes=[0], model=MODEL)
    asking = threading.Thread(target=server.remote.tell, args=([request], Envelope(), 60))
    asking.start()
    wait_for(lambda: not server.threads[0].is_alive(), 30)
    assert superlink.holds(pushed[0])
    server.admit(1)  # which ends the wait for it, as a deadline would
    asking.join()
    assert len(superlink._store) == 0
    assert not superlink._state._object_push_sessions
