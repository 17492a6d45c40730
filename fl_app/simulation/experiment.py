"""One simulated run, seen from the global server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from clients.training.devices import visible_gpus
from edge.messages import Envelope, Reply, RoundRequest
from fl_app.config.names import own_code
from fl_app.experiment.data import federate
from fl_app.experiment.evaluation import Evaluator
from fl_app.experiment.overview import overview_of
from fl_app.experiment.runtime import Runtime, use_threads
from fl_app.experiment.sources import read_outliers
from fl_app.experiment.topology import Layout
from fl_app.launch.resources import parallel_tasks, thread_count
from fl_app.runs.folder import RunFolder
from fl_app.runs.manifest import client_facts, write_manifest, write_set_aside
from fl_app.runs.recorder import Recorder
from fl_app.simulation.adversary import Adversary
from fl_app.simulation.worker import WorkerSetup, simulated_clients
from fl_app.tiers.global_server import run_rounds
from fl_app.tiers.tier import Tier

Dispatch = Callable[[Sequence[Envelope]], list[Envelope]]


def simulate(folder: RunFolder, connect: Callable[[WorkerSetup], Dispatch]) -> None:
    """`connect` gives the way to workers that are set up for this run."""
    config = folder.config.model_copy(update={"threads": (threads := thread_count(folder.config))})
    use_threads(threads)
    federation = federate(config)
    source, splits, layout = federation.source, federation.splits, federation.layout
    shares, set_aside = list(federation.shares), None
    if config.outliers and config.outliers.screen:
        from clients.data.screen import Screen

        screen = Screen(splits.scoring)
        set_aside = [screen.misfits(share) for share in shares]
        shares = [share[~flags] for share, flags in zip(shares, set_aside, strict=True)]
        write_set_aside(folder, federation, set_aside)
    facts, overview = client_facts(federation, set_aside), overview_of(config, federation)
    write_manifest(folder, source, splits, layout, facts, overview, read_outliers(config))

    setup = WorkerSetup(
        config=config,
        code=own_code(config),
        gpus=visible_gpus(),
        layout=layout,
        classes=len(source.classes),
        scoring=splits.scoring,
        shares=shares,
    )
    if config.device == "cuda":  # the head of a cluster may lack the GPUs that its workers have
        config = config.model_copy(update={"device": "auto"})
    runtime = Runtime(config, setup.classes, splits.scoring)
    adversary = simulated_clients(runtime, setup)
    evaluator = Evaluator(config, setup.classes, splits)
    recorder = Recorder(folder, evaluator, layout, source.classes, federation.spec)
    run_rounds(Tier(runtime, layout), recorder, SimulatedNodes(connect(setup), layout, adversary))


@dataclass
class SimulatedNodes:
    dispatch: Dispatch
    layout: Layout
    adversary: Adversary
    devices: set[str] = field(default_factory=set)

    @property
    def ids(self) -> list[int]:
        return list(range(len(self.layout.edges) or self.layout.clients))

    def send(self, requests: Sequence[RoundRequest], states: dict[str, bytes]) -> dict[int, Reply]:
        if self.layout.edges:
            return self._ask([[replace(r, nodes=[n])] for r in requests for n in r.nodes], states)
        # Colluders must see every honest update, so they forge here and not in the batches.
        return self.adversary.answer(
            requests, states, lambda work, _: self._ask(self._deal(work), states)
        )

    def _ask(self, batches: list[list[RoundRequest]], states: dict[str, bytes]) -> dict[int, Reply]:
        tasks = []
        for batch in batches:
            nodes = [node for request in batch for node in request.nodes]
            clients = self.layout.edges[nodes[0]] if self.layout.edges else nodes
            keys = [
                f"edge-{nodes[0]}",
                *(f"{r}-{n}" for r in ("client", "attacker") for n in clients),
            ]
            tasks.append(
                Envelope(requests=batch, states={k: states[k] for k in keys if k in states})
            )
        replies: dict[int, Reply] = {}
        for result in self.dispatch(tasks):
            replies |= result.replies
            states |= result.states
            self.devices.add(result.device)
        return replies

    def _deal(self, requests: Sequence[RoundRequest]) -> list[list[RoundRequest]]:
        """Deal the clients out, largest first, each to the batch with the least work so far."""
        config, clients = self.adversary.config, self.adversary.honest
        sizes = {n: len(clients[n].examples) for request in requests for n in request.nodes}
        batches: list[set[int]] = [set() for _ in range(parallel_tasks(config))]
        loads = [0] * len(batches)
        for client in sorted(sizes, key=lambda client: -sizes[client]):
            lightest = loads.index(min(loads))
            batches[lightest].add(client)
            loads[lightest] += 1 if config.training.steps else sizes[client] or 1
        return [
            [replace(r, nodes=own) for r in requests if (own := sorted(batch & {*r.nodes}))]
            for batch in batches
            if batch
        ]
