"""One simulated run, seen from the global server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from clients.data.examples import Examples, join
from clients.models.features import Track
from clients.training.devices import visible_gpus
from edge.messages import Envelope, Reply, RoundRequest
from fl_app.config.names import own_code
from fl_app.config.schema import Config
from fl_app.experiment.data import Federation, federate
from fl_app.experiment.evaluation import Evaluator, measured_sets
from fl_app.experiment.overview import overview_of
from fl_app.experiment.runtime import Runtime, use_threads
from fl_app.experiment.sources import read_outliers
from fl_app.experiment.topology import Layout
from fl_app.launch.resources import parallel_tasks, thread_count
from fl_app.runs.folder import RunFolder
from fl_app.runs.manifest import Flags, client_facts, write_manifest, write_set_aside
from fl_app.runs.recorder import Recorder
from fl_app.simulation.adversary import Adversary, poisoned_share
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
    runtime = _servers_runtime(config, federation)
    shares, set_aside = _screened(config, federation)
    if set_aside:
        write_set_aside(folder, federation, set_aside)
    facts, overview = client_facts(federation, set_aside), overview_of(config, federation)
    network, outliers = runtime.network, read_outliers(config)
    write_manifest(folder, source, splits, layout, facts, overview, network.digest, outliers)

    attackers = layout.attackers if network.base.cut else ()
    setup = WorkerSetup(
        config=config,
        code=own_code(config),
        gpus=visible_gpus(),
        layout=layout,
        task=federation.task,
        base=network.base,
        scoring=network.encode(splits.scoring),
        shares=list(map(network.encode, shares)),
        poisoned={n: network.encode(poisoned_share(runtime, shares[n], n)) for n in attackers},
    )
    nodes = SimulatedNodes(connect(setup), layout, simulated_clients(runtime, setup))
    run_rounds(
        Tier(runtime, layout), Recorder(folder, Evaluator(runtime, splits), layout, network), nodes
    )


def _servers_runtime(config: Config, federation: Federation) -> Runtime:
    if config.device == "cuda":  # the head of a cluster may lack the GPUs that its workers have
        config = config.model_copy(update={"device": "auto"})
    return Runtime(config, federation.task, federation.splits.scoring)


def _screened(config: Config, federation: Federation) -> tuple[list[Examples], Flags | None]:
    """Each client's examples once it has set aside those that do not belong, and which it did."""
    if not (config.outliers and config.outliers.screen):
        return list(federation.shares), None
    from clients.data.screen import Screen

    set_aside = list(map(Screen(federation.splits.scoring).misfits, federation.shares))
    return [s[~flags] for s, flags in zip(federation.shares, set_aside, strict=True)], set_aside


def compute_features(config: Config, track: Track) -> None:
    """Fill the cache behind a frozen backbone here, where the user can watch it."""
    federation = federate(config)
    runtime = _servers_runtime(config, federation)
    shares = federation.shares
    poisoned = [poisoned_share(runtime, shares[n], n) for n in sorted(federation.layout.attackers)]
    sets = measured_sets(runtime, federation.splits).values()
    runtime.network.encode(join([*shares, *poisoned, federation.splits.scoring, *sets]), track)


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
