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
from fl_app.deploy.refusals import note_refusal
from fl_app.deploy.roll import News, member_status, own_standing
from fl_app.deploy.status import MemberStatus, Status
from fl_app.errors import RunError
from fl_app.experiment.topology import Layout

log = logging.getLogger("hedgerow")

_MOST_UNKNOWN = 1000
"""Ids beyond those in the server's own bundle that its edges may report."""


class Members:
    are_simulated = False

    def __init__(self, host: Host, status: Status) -> None:
        self.host, self.status, self.devices = host, status, set[str]()
        self.heading, self.config, self.attackers = Envelope(), Config(), frozenset[int]()
        self.fates: Notices = defaultdict(dict)
        self.edge_fates: Notices = defaultdict(dict)
        self.refusals: dict[str, str] = {}
        self.spec: InputSpec | None = None
        self.mismatches: dict[int, list[Mismatch]] = {}
        self.finished: set[int] = set()
        """The clients that have answered the request which brings the final model."""
        self._reported: dict[int, dict[int, str]] = {}

    @property
    def layout(self) -> Layout:
        """As its own bundle has it. This alone caps what an edge can count for."""
        layout, names = self.host.participant.layout, self.host.names
        assert layout
        if layout.edges:
            known = dict(enumerate(layout.edge_names)) | names
            facts = {"edge_names": [known.get(n, f"edge {n}") for n in range(len(layout.edges))]}
            return layout.model_copy(update=facts | {"attackers": self.attackers})
        return layout.model_copy(
            update={"names": layout.names | names, "attackers": self.attackers}
        )

    @property
    def reported_layout(self) -> Layout:
        """With each edge's own word on who its clients are, if they are not another's."""
        layout = self.layout
        edges, names = list(layout.edges), dict(layout.names)
        for edge, members in dict(self._reported).items():
            taken = {n for other, own in enumerate(edges) if other != edge for n in own}
            edges[edge] = sorted(
                n for n in members.keys() - taken if n < layout.clients + _MOST_UNKNOWN
            )
            names = {n: tidy(members[n])[:63] for n in edges[edge]} | names
        clients = max(layout.clients, 1 + max(names, default=0))
        return layout.model_copy(update={"clients": clients, "edges": edges, "names": names})

    @property
    def ids(self) -> list[int]:
        """Whom to ask: every member, unless the heading names latecomers."""
        latecomers = set(self.heading.latecomers)
        return [
            member
            for member, clients in sorted(self.clients_by_member().items())
            if not latecomers or latecomers.intersection(clients)
        ]

    def clients_by_member(self) -> dict[int, list[int]]:
        """Each edge's clients. In a flat federation, each member stands for itself."""
        edges = self.reported_layout.edges
        return {n: edges[n] if edges else [n] for n in self.host.remote.members}

    def connected_clients(self) -> set[int]:
        if not self.layout.edges:
            return set(self.host.connected)
        edges, found = self.reported_layout.edges, set[int]()
        for edge, member in self.host.remote.members.items():
            news = News.from_edge(member)
            if news:
                found |= set(edges[edge]) - set(news.away)
        return found

    def send(self, requests: Sequence[RoundRequest], states: dict[str, bytes]) -> dict[int, Reply]:
        kind, layout, topology = requests[0].kind, self.reported_layout, self.config.topology
        self.status.state = {
            "join": "waiting for its sites",
            "final": "evaluating at the clients",
        }.get(kind, "training")
        self.status.round = requests[0].round
        deadlines = math.ceil(
            topology.edge_rounds / (self.host.hosting.edge_rounds or topology.edge_rounds)
        )

        def notices(member: int) -> Notices:
            clients = layout.edges[member] if layout.edges else [member]
            return {n: recent(self.fates[n], requests[0]) for n in clients if self.fates[n]}

        replies = self.host.remote.ask(
            requests,
            self.heading if layout.edges else replace(self.heading, latecomers=[]),
            insist=True,
            notices=notices,
            deadlines=deadlines * self.host.patience(self.config, requests[0]),
        )
        self._reported |= {
            n: r.report.members for n, r in replies.items() if r.report and layout.edges
        }
        self._note_refusals(replies)
        self._note_mismatches(replies)
        if kind == "final":
            figures = final_round(requests[0], lambda _: replies, self.reported_layout.edges)
            self.finished |= figures.keys()
        return replies

    def _note_refusals(self, replies: dict[int, Reply]) -> None:
        layout, names = self.reported_layout, self.host.names
        for member, reply in replies.items():
            told = {names[member]: reply.error} if member in names else {}
            if reply.report and layout.edges:
                told |= {
                    layout.name(None, n): reply.report.refusals.get(n) for n in layout.edges[member]
                }
            for name, error in told.items():
                note_refusal(self.refusals, name, name, error)

    def _note_mismatches(self, replies: dict[int, Reply]) -> None:
        """Only the run's own columns and known codes are taken from other machines."""
        layout = self.reported_layout
        columns = [c.name for c in self.spec.columns] if isinstance(self.spec, TableSpec) else []
        for member, reply in replies.items():
            told = {member: reply.mismatches}
            if layout.edges:
                below = reply.report.mismatches if reply.report else {}
                told = {client: below.get(client, {}) for client in layout.edges[member]}
            for client, codes in told.items():
                found = [Mismatch(c, codes[c]) for c in columns if codes.get(c) in DIFFERENCES]
                if found and found != self.mismatches.get(client):
                    log.info("%s", mismatch_remark(layout.name(None, client), found))
                self.mismatches[client] = found

    def mismatch_remarks(self) -> list[str]:
        layout, known = self.reported_layout, sorted(self.mismatches.items())
        return [mismatch_remark(layout.name(None, n), found) for n, found in known if found]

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
        layout, found = self.reported_layout, []
        for number, member in self.host.remote.members.items():
            name, role = member.node.name, "edge" if layout.edges else "client"
            fates = dict((self.edge_fates if layout.edges else self.fates).get(number, {}))
            refusal = self.refusals.get(name, "")
            found.append(
                member_status(name, role, fates, member.excuse or refusal, **own_standing(member))
            )
            news = News.from_edge(member)
            for client in layout.edges[number] if layout.edges else ():
                own, fates = layout.name(None, client), dict(self.fates.get(client, {}))
                refusal = self.refusals.get(own, "")
                found.append(
                    member_status(
                        own,
                        "client",
                        fates,
                        refusal,
                        edge=name,
                        **(news.on(client) if news else {}),
                    )
                )
        return found
