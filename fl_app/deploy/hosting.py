"""A global server's or an edge's gate, kept in step with its bundle while it runs."""

import logging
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
"""How long a server waits for its members to confirm that the run is over."""
_ROUNDS_TOLD = 10
_SLACK = 3
"""A round of a local test may take this many times as long as the longest round so far."""


def recent_drops(drop_reasons: DropReasons, request: RoundRequest) -> DropReasons:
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
        self._last_read = b""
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

    def deadlines_allowed(self, config: Config, request: RoundRequest) -> float:
        """One, except for the local test, in which a client trains as much as in two whole runs."""
        if request.kind != "final" or not config.data.local_test:
            return 1
        deadlines_a_round = 1.0
        if longest := self.remote.longest_round:
            deadlines_a_round = min(1.0, _SLACK * longest / self.remote.deadline)
        return 1 + 2 * config.rounds * config.topology.edge_rounds * deadlines_a_round

    @property
    def connected(self) -> list[int]:
        return [n for n, member in self.remote.members.items() if member.node.is_connected]

    def dismiss(self, nodes: list[int], header: Envelope, seconds: float) -> None:
        """Tell these members that the run is over."""
        self.remote.tell([RoundRequest(kind="stop", nodes=nodes)], header, seconds)

    def reload(self) -> None:
        """Take up a new participant.json. One that is half copied or wrong changes nothing."""
        try:
            content = self.bundle.description.read_bytes()
            if content == self._last_read:
                return
            self._last_read = content
            participant = self.bundle.participant()
            if not participant.hosting or participant.name != self.participant.name:
                raise InputError(f"participant.json is now that of {participant.name}")
        except (InputError, OSError) as error:
            if self._last_read:
                log.info("Keeping the members as they are: %s", error)
            if isinstance(error, OSError):  # so that a missing file is logged only once
                self._last_read = b""
            return
        before = self.hosting.members.values()
        self._apply(participant, participant.hosting)
        now = self.hosting.members.values()
        if admitted := [member.name for member in now if member not in before]:
            log.info("Admitted %s", listed(admitted, 20))
        if revoked := [member.name for member in before if member not in now]:
            log.info("Revoked %s", listed(revoked, 20))

    def _apply(self, participant: Participant, hosting: Hosting) -> None:
        self.participant, self.hosting = participant, hosting
        self.remote.deadline = hosting.deadline
        self.remote.quorum = hosting.quorum
        self.remote.gate.cap = hosting.cap
        self.remote.admit({n: (m.name, m.key.encode()) for n, m in hosting.members.items()})


def _listener(hosting: Hosting) -> socket.socket:
    """On the `listen` address if there is one, and on loopback if that is the public address.

    Otherwise on every interface, since the public address is often a router's.
    """
    host, port = host_and_port(hosting.listen or hosting.address)
    is_exact = hosting.listen or host in ("localhost", "::1") or host.startswith("127.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host if is_exact else "", port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
