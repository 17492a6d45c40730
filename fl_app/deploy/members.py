"""The edges or clients below a deployed global server, and all that it knows of them."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from clients.data.names import listed, tidy
from clients.specs import InputSpec
from clients.tables.mismatches import DIFFERENCES, Mismatch, mismatch_remark
from clients.tables.spec import TableSpec
from edge.messages import Envelope, Notices, Reply, RoundRequest
from edge.round import final_figures
from fl_app.config.schema import Config
from fl_app.deploy.hosting import Host, recent_drops
from fl_app.deploy.member_status import ClientPresence, member_status, status_behind_edge
from fl_app.deploy.refusals import note_refusal
from fl_app.deploy.status import MemberStatus, Status
from fl_app.errors import RunError
from fl_app.experiment.hierarchy import Hierarchy

log = logging.getLogger("hedgerow")

_MOST_UNKNOWN = 1000
"""How many client ids an edge may report beyond those in the server's own bundle."""
_LONGEST_NAME = 63
_STATES = {"join": "waiting for its sites", "final": "evaluating at the clients"}


class Members:
    are_simulated = False

    def __init__(self, host: Host, status: Status) -> None:
        self.host, self.status = host, status
        self.devices: set[str] = set()
        self.config = Config()
        self.attackers: frozenset[int] = frozenset()
        self.header = Envelope()
        """What goes down with every request: the run's id and its setup."""
        self.drop_reasons: Notices = defaultdict(dict)
        self.edge_drop_reasons: Notices = defaultdict(dict)
        self.refusals: dict[str, str] = {}
        """By name, why a site cannot take part."""
        self.spec: InputSpec | None = None
        self.mismatches: dict[int, list[Mismatch]] = {}
        self.finished: set[int] = set()
        """The clients that have answered the request which brings the final model."""
        self._reported: dict[int, dict[int, str]] = {}
        """For each edge, the ids and names of the clients that it says it has."""

    @property
    def hierarchy(self) -> Hierarchy:
        """As the server's own bundle has it. This caps an edge's weight, whatever it reports."""
        issued, names = self.host.participant.layout, self.host.names
        assert issued
        changes: dict[str, object] = {"attackers": self.attackers}
        if issued.edges:
            known = dict(enumerate(issued.edge_names)) | names
            changes["edge_names"] = [known.get(n, f"edge {n}") for n in range(len(issued.edges))]
        else:
            changes["names"] = issued.names | names
        return issued.model_copy(update=changes)

    @property
    def reported_hierarchy(self) -> Hierarchy:
        """With the clients that each edge says it has. No edge can claim another's."""
        hierarchy = self.hierarchy
        edges, names = list(hierarchy.edges), dict(hierarchy.names)
        # A copy, since the status thread comes here while a round may add to it.
        for edge, reported in dict(self._reported).items():
            taken = {n for other, own in enumerate(edges) if other != edge for n in own}
            edges[edge] = sorted(
                n for n in reported.keys() - taken if n < hierarchy.clients + _MOST_UNKNOWN
            )
            for client in edges[edge]:
                names.setdefault(client, tidy(reported[client])[:_LONGEST_NAME])
        clients = max(hierarchy.clients, 1 + max(names, default=0))
        return hierarchy.model_copy(update={"clients": clients, "edges": edges, "names": names})

    @property
    def ids(self) -> list[int]:
        """Whom to ask: every member, unless the header names latecomers."""
        latecomers = set(self.header.latecomers)
        return [
            member
            for member, clients in sorted(self.clients_by_member().items())
            if not latecomers or latecomers.intersection(clients)
        ]

    def clients_by_member(self) -> dict[int, list[int]]:
        """Each edge's clients. In a flat federation, each member stands for itself."""
        edges = self.reported_hierarchy.edges
        return {n: edges[n] if edges else [n] for n in self.host.remote.members}

    def connected_clients(self) -> set[int]:
        if not self.hierarchy.edges:
            return set(self.host.connected)
        edges, found = self.reported_hierarchy.edges, set[int]()
        for edge, member in self.host.remote.members.items():
            presence = ClientPresence.from_edge(member)
            if presence:
                found |= set(edges[edge]) - set(presence.away)
        return found

    def send(self, requests: Sequence[RoundRequest], states: dict[str, bytes]) -> dict[int, Reply]:
        request, hierarchy = requests[0], self.reported_hierarchy
        self.status.state = _STATES.get(request.kind, "training")
        self.status.round = request.round

        def notices(member: int) -> Notices:
            clients = hierarchy.edges[member] if hierarchy.edges else [member]
            return {
                n: recent_drops(self.drop_reasons[n], request)
                for n in clients
                if self.drop_reasons[n]
            }

        replies = self.host.remote.ask(
            requests,
            self.header if hierarchy.edges else replace(self.header, latecomers=[]),
            insist=True,
            notices=notices,
            deadlines=self._deadlines_allowed(request),
        )
        if hierarchy.edges:
            self._reported |= {n: r.report.members for n, r in replies.items() if r.report}
            hierarchy = self.reported_hierarchy
        self._note_refusals(replies, hierarchy)
        self._note_mismatches(replies, hierarchy)
        if request.kind == "final":
            self.finished |= final_figures(replies, hierarchy.edges).keys()
        return replies

    def _deadlines_allowed(self, request: RoundRequest) -> float:
        """An experiment may have more edge rounds than the bundle's deadline was set for."""
        edge_rounds = self.config.topology.edge_rounds
        planned = self.host.hosting.edge_rounds or edge_rounds
        return math.ceil(edge_rounds / planned) * self.host.deadlines_allowed(self.config, request)

    def _note_refusals(self, replies: dict[int, Reply], hierarchy: Hierarchy) -> None:
        names = self.host.names
        for member, reply in replies.items():
            told = {names[member]: reply.refusal} if member in names else {}
            if reply.report and hierarchy.edges:
                told |= {
                    hierarchy.name(None, n): reply.report.refusals.get(n)
                    for n in hierarchy.edges[member]
                }
            for name, refusal in told.items():
                note_refusal(self.refusals, name, name, refusal)

    def _note_mismatches(self, replies: dict[int, Reply], hierarchy: Hierarchy) -> None:
        """Only the run's own columns and known codes are taken from other machines."""
        columns = [c.name for c in self.spec.columns] if isinstance(self.spec, TableSpec) else []
        for member, reply in replies.items():
            told = {member: reply.mismatches}
            if hierarchy.edges:
                below = reply.report.mismatches if reply.report else {}
                told = {client: below.get(client, {}) for client in hierarchy.edges[member]}
            for client, codes in told.items():
                found = [Mismatch(c, codes[c]) for c in columns if codes.get(c) in DIFFERENCES]
                if found and found != self.mismatches.get(client):
                    log.info("%s", mismatch_remark(hierarchy.name(None, client), found))
                self.mismatches[client] = found

    def mismatch_remarks(self) -> list[str]:
        hierarchy, known = self.reported_hierarchy, sorted(self.mismatches.items())
        return [mismatch_remark(hierarchy.name(None, n), found) for n, found in known if found]

    def join(self, number: int) -> None:
        """Have every site check the run, and fail at once if too few can take part."""
        self.send([RoundRequest(kind="join", round=number, nodes=self.ids)], {})
        names = self.host.names
        refusing = [name for name in names.values() if name in self.refusals]
        if len(names) - len(refusing) < self.host.remote.quorum:
            reasons_given = listed(
                (f"{name} {why}" for name, why in reversed(self.refusals.items())), 3
            )
            raise RunError(f"too few sites can take part: {reasons_given}")

    def statuses(self) -> list[MemberStatus]:
        """Each member's and, after an edge's, those of its clients."""
        hierarchy, found = self.reported_hierarchy, []
        for number, member in self.host.remote.members.items():
            refusal = member.not_ready_reason or self.refusals.get(member.node.name, "")
            if not hierarchy.edges:
                drop_reasons = self.drop_reasons.get(number, {})
                found.append(member_status(member, "client", drop_reasons, refusal))
                continue
            drop_reasons = self.edge_drop_reasons.get(number, {})
            found.append(member_status(member, "edge", drop_reasons, refusal))
            presence = ClientPresence.from_edge(member)
            for client in hierarchy.edges[number]:
                name = hierarchy.name(None, client)
                found.append(
                    status_behind_edge(
                        client,
                        name,
                        self.drop_reasons.get(client, {}),
                        self.refusals.get(name, ""),
                        edge=member.node.name,
                        presence=presence,
                    )
                )
        return found
