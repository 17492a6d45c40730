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
from edge.round import final_round
from fl_app.config.schema import Config
from fl_app.deploy.hosting import Host, recent
from fl_app.deploy.member_status import ClientPresence, member_status, own_standing
from fl_app.deploy.refusals import note_refusal
from fl_app.deploy.status import MemberStatus, Status
from fl_app.errors import RunError
from fl_app.experiment.hierarchy import Hierarchy

log = logging.getLogger("hedgerow")

_MOST_UNKNOWN = 1000
"""Ids beyond those in the server's own bundle that its edges may report."""


class Members:
    are_simulated = False

    def __init__(self, host: Host, status: Status) -> None:
        self.host, self.status, self.devices = host, status, set[str]()
        self.header, self.config, self.attackers = Envelope(), Config(), frozenset[int]()
        self.drop_reasons: Notices = defaultdict(dict)
        self.edge_drop_reasons: Notices = defaultdict(dict)
        self.refusals: dict[str, str] = {}
        self.spec: InputSpec | None = None
        self.mismatches: dict[int, list[Mismatch]] = {}
        self.finished: set[int] = set()
        """The clients that have answered the request which brings the final model."""
        self._reported: dict[int, dict[int, str]] = {}

    @property
    def hierarchy(self) -> Hierarchy:
        """As its own bundle has it. This alone caps what an edge can count for."""
        hierarchy, names = self.host.participant.layout, self.host.names
        assert hierarchy
        if hierarchy.edges:
            known = dict(enumerate(hierarchy.edge_names)) | names
            facts = {"edge_names": [known.get(n, f"edge {n}") for n in range(len(hierarchy.edges))]}
            return hierarchy.model_copy(update=facts | {"attackers": self.attackers})
        return hierarchy.model_copy(
            update={"names": hierarchy.names | names, "attackers": self.attackers}
        )

    @property
    def reported_hierarchy(self) -> Hierarchy:
        """With each edge's own word on who its clients are, if they are not another's."""
        hierarchy = self.hierarchy
        edges, names = list(hierarchy.edges), dict(hierarchy.names)
        for edge, members in dict(self._reported).items():
            taken = {n for other, own in enumerate(edges) if other != edge for n in own}
            edges[edge] = sorted(
                n for n in members.keys() - taken if n < hierarchy.clients + _MOST_UNKNOWN
            )
            names = {n: tidy(members[n])[:63] for n in edges[edge]} | names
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
        kind, hierarchy, topology = requests[0].kind, self.reported_hierarchy, self.config.topology
        self.status.state = {
            "join": "waiting for its sites",
            "final": "evaluating at the clients",
        }.get(kind, "training")
        self.status.round = requests[0].round
        deadlines = math.ceil(
            topology.edge_rounds / (self.host.hosting.edge_rounds or topology.edge_rounds)
        )

        def notices(member: int) -> Notices:
            clients = hierarchy.edges[member] if hierarchy.edges else [member]
            return {
                n: recent(self.drop_reasons[n], requests[0])
                for n in clients
                if self.drop_reasons[n]
            }

        replies = self.host.remote.ask(
            requests,
            self.header if hierarchy.edges else replace(self.header, latecomers=[]),
            insist=True,
            notices=notices,
            deadlines=deadlines * self.host.patience(self.config, requests[0]),
        )
        self._reported |= {
            n: r.report.members for n, r in replies.items() if r.report and hierarchy.edges
        }
        self._note_refusals(replies)
        self._note_mismatches(replies)
        if kind == "final":
            figures = final_round(requests[0], lambda _: replies, self.reported_hierarchy.edges)
            self.finished |= figures.keys()
        return replies

    def _note_refusals(self, replies: dict[int, Reply]) -> None:
        hierarchy, names = self.reported_hierarchy, self.host.names
        for member, reply in replies.items():
            told = {names[member]: reply.refusal} if member in names else {}
            if reply.report and hierarchy.edges:
                told |= {
                    hierarchy.name(None, n): reply.report.refusals.get(n)
                    for n in hierarchy.edges[member]
                }
            for name, refusal in told.items():
                note_refusal(self.refusals, name, name, refusal)

    def _note_mismatches(self, replies: dict[int, Reply]) -> None:
        """Only the run's own columns and known codes are taken from other machines."""
        hierarchy = self.reported_hierarchy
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
        hierarchy, found = self.reported_hierarchy, []
        for number, member in self.host.remote.members.items():
            name, role = member.node.name, "edge" if hierarchy.edges else "client"
            drop_reasons = dict(
                (self.edge_drop_reasons if hierarchy.edges else self.drop_reasons).get(number, {})
            )
            refusal = self.refusals.get(name, "")
            found.append(
                member_status(
                    name,
                    role,
                    drop_reasons,
                    member.not_ready_reason or refusal,
                    **own_standing(member),
                )
            )
            presence = ClientPresence.from_edge(member)
            for client in hierarchy.edges[number] if hierarchy.edges else ():
                own, drop_reasons = (
                    hierarchy.name(None, client),
                    dict(self.drop_reasons.get(client, {})),
                )
                refusal = self.refusals.get(own, "")
                found.append(
                    member_status(
                        own,
                        "client",
                        drop_reasons,
                        refusal,
                        edge=name,
                        **(presence.on(client) if presence else {}),
                    )
                )
        return found
