"""A deployed edge: a node of the global server's SuperLink, and the host of its clients' own."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from clients.data.names import listed
from edge.messages import Drop, EdgeReport, Envelope, Notices, Reply, RoundRequest
from edge.transport.remote_nodes import NotReadyError
from fl_app.deploy.history import History
from fl_app.deploy.hosting import STOP_SECONDS, Host, recent
from fl_app.deploy.local_data import LocalData
from fl_app.deploy.member_status import member_status, own_standing
from fl_app.deploy.refusals import note_refusal, refusing
from fl_app.deploy.results import keep_model
from fl_app.deploy.setup import RunSetup
from fl_app.deploy.site import Site, site_runtime
from fl_app.deploy.status import MemberStatus, Status
from fl_app.experiment.hierarchy import Hierarchy
from fl_app.tiers.edge_server import answer_as_edge
from fl_app.tiers.tier import Tier
from strategies import registry

log = logging.getLogger("hedgerow")


class Edge(Site):
    def __init__(self, host: Host, status: Status, stays: bool) -> None:
        super().__init__(host.bundle, host.participant, status, stays)
        self.host, self._refusals = host, dict[int, str]()
        self._mismatches: dict[int, dict[str, str]] = {}

    def prepare(self, data: LocalData, setup: RunSetup) -> None:
        runtime = site_runtime(data, setup, data.validation(setup.classes, setup.spec)["scoring"])
        for stage in data.config.edge.stages if data.config.edge else ():
            registry.strategy_class(stage.name)
        self._tier = Tier(runtime, Hierarchy(clients=0, edges=[]), self.participant.number)

    def drops(self) -> dict[int, Drop]:
        return {
            number: drop.of_edge
            for drop_reasons in self.notices.values()
            for number, drop in drop_reasons.items()
            if drop and drop.of_edge
        }

    def awaited(self, task: Envelope) -> list[str]:
        names = self.host.names
        return [names[n] for n in task.latecomers if n in names and n not in self._refusals]

    def leave(self, task: Envelope) -> None:
        clients = [n for n in self.host.connected if n not in task.latecomers]
        self.host.dismiss(clients, replace(task, requests=[], latecomers=[]), STOP_SECONDS)
        super().leave(task)
        if self.awaited(task):
            log.info("Staying to give the result to %s", listed(self.awaited(task), 20))

    def work(self, task: Envelope, request: RoundRequest) -> Envelope:
        remote, names, runtime = self.host.remote, self.host.names, self._tier.runtime

        def send(requests: Sequence[RoundRequest]) -> dict[int, Reply]:
            replies = remote.ask(
                requests,
                replace(task, requests=[], latecomers=[]),
                insist=False,
                notices=lambda client: self._told(client, request),
                deadlines=self.host.patience(runtime.config, request),
            )
            for client, reply in replies.items():
                note_refusal(self._refusals, client, names[client], reply.refusal)
                self._mismatches[client] = reply.mismatches
            return replies

        try:
            if request.kind == "join":
                self._refusals = {}
                send([replace(request, nodes=sorted(names))])
                is_short = len(names) - len(self._refusals_of(names)) < remote.quorum
                reply = refusing("too few of its clients can") if is_short else Reply()
            else:
                if request.kind == "final":
                    keep_model(self.data, runtime, task.run, request)
                history = History(self.bundle.history, task.run)
                tier = replace(self._tier, quorum=remote.quorum)
                clients = sorted(n for n in names if n in task.latecomers or not task.latecomers)
                reply, state = answer_as_edge(
                    tier, request, clients, send, history.before(request.round)
                )
                if request.kind == "train":
                    history.save(request.round, state)
        except NotReadyError as error:
            return Envelope(error=str(error))
        report = replace(
            reply.report or EdgeReport(),
            members=names,
            refusals=self._refusals_of(names),
            mismatches={client: found for client, found in self._mismatches.items() if found},
        )
        return Envelope(replies={0: replace(reply, report=report)})

    def members(self) -> list[MemberStatus]:
        return [
            member_status(
                m.node.name,
                "client",
                self.notices.get(n, {}),
                self._refusals.get(n, ""),
                **own_standing(m),
            )
            for n, m in self.host.remote.members.items()
        ]

    def _told(self, client: int, request: RoundRequest) -> Notices:
        return {client: recent(self.notices[client], request)} if client in self.notices else {}

    def _refusals_of(self, names: dict[int, str]) -> dict[int, str]:
        return {client: why for client, why in self._refusals.items() if client in names}
