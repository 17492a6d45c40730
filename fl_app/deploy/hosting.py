"""A global server's or an edge's gate, kept in step with its bundle while it runs."""

import logging
import math
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from clients.data.names import listed
from edge.messages import DropReasons, Envelope, RoundRequest
from edge.transport.gate import Gate
from edge.transport.remote_nodes import RemoteNodes
from fl_app.config.schema import Config
from fl_app.deploy.bundle import Bundle, Hosting, Participant
from fl_app.deploy.plan import host_and_port
from fl_app.errors import InputError

log = logging.getLogger("hedgerow")


STOP_SECONDS = 20
_ROUNDS_TOLD, _SLACK = 10, 3


def recent(drop_reasons: DropReasons, request: RoundRequest) -> DropReasons:
    """What a client is told with this request: its last few rounds, and at the end all."""
    since = 0 if request.kind == "final" else request.round - _ROUNDS_TOLD
    return {number: reason for number, reason in drop_reasons.items() if number >= since}


class Host:
    def __init__(self, bundle: Bundle, participant: Participant) -> None:
        assert participant.hosting
        self.bundle, self.participant, self.hosting = bundle, participant, participant.hosting
        self.remote = RemoteNodes(
            Gate(self.hosting.cap), self.hosting.deadline, self.hosting.quorum
        )
        self._read = b""
        self._apply(participant, self.hosting)

    @contextmanager
    def listening(self) -> Iterator[None]:
        bundle, address = self.bundle, self.hosting.address
        with (
            _listener(self.hosting) as listener,
            self.remote.gate.opened(listener, bundle.certificate, bundle.certificate_key),
        ):
            host, port, *_ = listener.getsockname()
            log.info("Listening on port %s of %s, for calls to %s", port, host, address)
            yield

    @property
    def names(self) -> dict[int, str]:
        return {number: member.node.name for number, member in self.remote.members.items()}

    def patience(self, config: Config, request: RoundRequest) -> float:
        """In deadlines. For its local test, a client trains as much as in two whole runs."""
        if request.kind != "final" or not config.data.local_test:
            return 1
        pace = min(1.0, _SLACK * (self.remote.longest_round or math.inf) / self.remote.deadline)
        return 1 + 2 * config.rounds * config.topology.edge_rounds * pace

    @property
    def connected(self) -> list[int]:
        return [n for n, member in self.remote.members.items() if member.node.is_connected]

    def dismiss(self, nodes: list[int], header: Envelope, seconds: float) -> None:
        """Tell these members that the run is over."""
        self.remote.tell([RoundRequest(kind="stop", nodes=nodes)], header, seconds)

    def reload(self) -> None:
        """Take up a new participant.json. One that is half copied or wrong changes nothing."""
        try:
            if (read := self.bundle.description.read_bytes()) == self._read:
                return
            self._read, participant, before = read, self.bundle.participant(), self.hosting
            if not participant.hosting or participant.name != self.participant.name:
                raise InputError(f"participant.json is now that of {participant.name}")
        except (InputError, OSError) as error:
            if self._read:
                log.info("Keeping the members as they are: %s", error)
            if isinstance(error, OSError):  # so that a missing file is told of once
                self._read = b""
            return
        self._apply(participant, participant.hosting)
        for verb, now, then in (
            ("Admitted", self.hosting, before),
            ("Revoked", before, self.hosting),
        ):
            if names := [m.name for m in now.members.values() if m not in then.members.values()]:
                log.info("%s %s", verb, listed(names, 20))

    def _apply(self, participant: Participant, hosting: Hosting) -> None:
        self.participant, self.hosting, remote = participant, hosting, self.remote
        remote.deadline, remote.quorum, remote.gate.cap = (
            hosting.deadline,
            hosting.quorum,
            hosting.cap,
        )
        remote.admit({n: (known.name, known.key.encode()) for n, known in hosting.members.items()})


def _listener(hosting: Hosting) -> socket.socket:
    """By default on every interface, unless it is loopback: a public name is often not its own."""
    host, port = host_and_port(hosting.listen or hosting.address)
    is_exact = hosting.listen or host in ("localhost", "::1") or host.startswith("127.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host if is_exact else "", port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
