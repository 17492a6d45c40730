"""What a Ray actor does with an envelope. It holds caches only: all else arrives in messages."""

import os
from collections.abc import Sequence
from contextlib import suppress

from clients.data.examples import Examples
from clients.training.devices import device_name, reveal_gpus
from edge.messages import Envelope, Reply, RoundRequest
from fl_app.experiment.runtime import Runtime, use_threads
from fl_app.experiment.threads import thread_count
from fl_app.simulation.setup import WorkerSetup
from fl_app.tiers.adversary import Adversary
from fl_app.tiers.client import Answer, LocalClient, States
from fl_app.tiers.edge_server import answer_as_edge
from fl_app.tiers.tier import Tier
from strategies.plugins import provide_sources


def simulated_clients(
    runtime: Runtime, setup: WorkerSetup, parts: dict[str, Examples]
) -> Adversary:
    hierarchy = setup.hierarchy
    clients = {
        n: LocalClient(runtime, parts[str(n)], local_test=parts.get(f"test-{n}"))
        for n in range(hierarchy.clients)
    }
    poisoned = {n: parts[key] for n in hierarchy.attackers if (key := f"poisoned-{n}") in parts}
    return Adversary(runtime, clients, hierarchy.attackers, poisoned)


def answer_as_simulated_edge(
    tier: Tier, request: RoundRequest, ask_clients: Answer, states: States
) -> Reply:
    """The edge's own state is kept in `states`, beside its clients'."""
    [edge] = request.nodes
    key, clients = f"edge-{edge}", tier.hierarchy.edges[edge]

    def send(requests: Sequence[RoundRequest]) -> dict[int, Reply]:
        return ask_clients(requests, states)

    reply, states[key] = answer_as_edge(tier, request, clients, send, states.get(key, b""))
    return reply


class Worker:
    def __init__(self, setup: WorkerSetup) -> None:
        provide_sources(setup.code)
        reveal_gpus(setup.gpus)
        with suppress(OSError):  # another machine may lack this folder
            os.chdir(setup.folder)
        self.hierarchy, parts = setup.hierarchy, setup.examples()
        self.runtime = Runtime(setup.config, setup.task, parts["scoring"], setup.base)
        self.clients = simulated_clients(self.runtime, setup, parts)

    def work(self, envelope: Envelope) -> Envelope:
        """Be one edge with its clients, or a batch of clients."""
        use_threads(thread_count(self.runtime.config))
        states = dict(envelope.states)
        if envelope.is_for_clients:
            replies = self.clients.train(envelope.requests, states)
        else:
            [request] = envelope.requests
            [edge] = request.nodes
            tier = Tier(self.runtime, self.hierarchy, edge)
            replies = {edge: answer_as_simulated_edge(tier, request, self.clients.answer, states)}
        return Envelope(replies=replies, states=states, device=device_name(self.runtime.device))
