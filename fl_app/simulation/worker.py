"""What a Ray actor does with an envelope. It holds caches only: all else arrives in messages."""

from dataclasses import dataclass, field
from functools import partial

from clients.data.examples import Examples
from clients.data.specs import Task
from clients.training.devices import device_name, reveal_gpus
from edge.messages import Envelope
from fl_app.config.schema import Config
from fl_app.experiment.network import Base
from fl_app.experiment.runtime import Runtime, use_threads
from fl_app.experiment.topology import Layout
from fl_app.launch.resources import thread_count
from fl_app.simulation.adversary import Adversary
from fl_app.tiers.client import LocalClient
from fl_app.tiers.edge_server import answer_as_edge
from fl_app.tiers.tier import Tier
from strategies.plugins import provide_sources


@dataclass(frozen=True, kw_only=True)
class WorkerSetup:
    """All that a worker needs for one run. It is sent, so that workers need no disk in common."""

    config: Config
    code: dict[str, str]
    gpus: str
    layout: Layout
    task: Task
    base: Base
    scoring: Examples
    shares: list[Examples]
    poisoned: dict[int, Examples] = field(default_factory=dict)
    """Given behind a frozen backbone, where workers hold features and cannot poison images."""


def simulated_clients(runtime: Runtime, setup: WorkerSetup) -> Adversary:
    clients = {n: LocalClient(runtime, share) for n, share in enumerate(setup.shares)}
    return Adversary(runtime, clients, setup.layout.attackers, setup.poisoned)


class Worker:
    def __init__(self, setup: WorkerSetup) -> None:
        provide_sources(setup.code)
        reveal_gpus(setup.gpus)
        use_threads(thread_count(setup.config))
        self.layout = setup.layout
        self.runtime = Runtime(setup.config, setup.task, setup.scoring, setup.base)
        self.clients = simulated_clients(self.runtime, setup)

    def work(self, task: Envelope) -> Envelope:
        """Be one edge with its clients or, in a flat federation, a batch of clients."""
        states = dict(task.states)
        if self.layout.edges:
            [request] = task.requests
            [edge] = request.nodes
            tier, key = Tier(self.runtime, self.layout, edge), f"edge-{edge}"
            send = partial(self.clients.answer, states=states)
            reply, states[key] = answer_as_edge(
                tier, request, self.layout.edges[edge], send, states.get(key, b"")
            )
            replies = {edge: reply}
        else:
            replies = self.clients.train(task.requests, states)
        return Envelope(replies=replies, states=states, device=device_name(self.runtime.device))
