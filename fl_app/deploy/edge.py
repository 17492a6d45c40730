"""A deployed edge: a node of the global server's SuperLink, and the host of its clients' own."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

from clients.data.names import listed
from edge.messages import Drop, EdgeReport, Envelope, Notices, Reply, RoundRequest, Send
from edge.transport.remote_nodes import NotReadyError
from fl_app.deploy.history import History
from fl_app.deploy.hosting import STOP_SECONDS, Host, recent_drops
from fl_app.deploy.local_data import LocalData
from fl_app.deploy.member_status import member_status
from fl_app.deploy.refusals import note_refusal, refusing
from fl_app.deploy.results import keep_model
from fl_app.deploy.setup import RunSetup
from fl_app.deploy.site import Site, site_runtime
from fl_app.deploy.status import Status
from fl_app.experiment.hierarchy import Hierarchy
from fl_app.tiers.edge_server import answer_as_edge
from fl_app.tiers.tier import Tier
from strategies import registry

log = logging.getLogger("hedgerow")


class Edge(Site):
    def __init__(self, host: Host, status: Status, stays: bool) -> None:
        super().__init__(host.bundle, host.participant, status, stays)
        self.host = host
        self._refusals: dict[int, str] = {}
        self._mismatches: dict[int, dict[str, str]] = {}

    def prepare(self, data: LocalData, setup: RunSetup) -> None:
        scoring = data.validation(setup.task.classes, setup.task.spec)["scoring"]
        runtime = site_runtime(data, setup, scoring)
        for stage in data.config.edge.stages if data.config.edge else ():
            registry.strategy_class(stage.name)  # so that an unknown one is refused now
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
        if awaited := self.awaited(task):
            log.info("Staying to give the result to %s", listed(awaited, 20))

    def work(self, task: Envelope, request: RoundRequest) -> Envelope:
        names = self.host.names

        def send(requests: Sequence[RoundRequest]) -> dict[int, Reply]:
            replies = self.host.remote.ask(
                requests,
                replace(task, requests=[], latecomers=[]),
                insist=False,
                notices=lambda client: self._notices_for(client, request),
                deadlines=self.host.deadlines_allowed(self.data.config, request),
            )
            for client, reply in replies.items():
                note_refusal(self._refusals, client, names[client], reply.refusal)
                self._mismatches[client] = reply.mismatches
            return replies

        try:
            if request.kind == "join":
                reply = self._have_clients_join(request, names, send)
            else:
                reply = self._serve_round(task, request, names, send)
        except NotReadyError as error:
            return Envelope(error=str(error))
        report = replace(
            reply.report or EdgeReport(),
            members=names,
            refusals={client: why for client, why in self._refusals.items() if client in names},
            mismatches={client: found for client, found in self._mismatches.items() if found},
        )
        return Envelope(replies={0: replace(reply, report=report)})

    def list_members(self) -> None:
        self.status.members = [
            member_status(member, "client", self.notices.get(n, {}), self._refusals.get(n, ""))
            for n, member in self.host.remote.members.items()
        ]

    def _have_clients_join(
        self, request: RoundRequest, clients: Collection[int], send: Send
    ) -> Reply:
        self._refusals = {}
        send([replace(request, nodes=sorted(clients))])
        if sum(client not in self._refusals for client in clients) < self.host.remote.quorum:
            return refusing("too few of its clients can")
        return Reply()

    def _serve_round(
        self, task: Envelope, request: RoundRequest, clients: Collection[int], send: Send
    ) -> Reply:
        if request.kind == "final":
            keep_model(self.data, self._tier.runtime, task.run, request)
        if task.latecomers:
            clients = [client for client in clients if client in task.latecomers]
        history = History(self.bundle.history, task.run)
        tier = replace(self._tier, quorum=self.host.remote.quorum)
        reply, state = answer_as_edge(
            tier, request, sorted(clients), send, history.before(request.round)
        )
        if request.kind == "train":
            history.save(request.round, state)
        return reply

    def _notices_for(self, client: int, request: RoundRequest) -> Notices:
        if client not in self.notices:
            return {}
        return {client: recent_drops(self.notices[client], request)}
