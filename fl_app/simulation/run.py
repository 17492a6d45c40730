"""One simulated run, seen from the global server."""

from itertools import pairwise
from pathlib import Path
from typing import Protocol

import numpy as np

from clients.data.examples import Examples, join
from clients.training.devices import visible_gpus
from fl_app.config.names import own_code
from fl_app.config.schema import Config
from fl_app.experiment.data import Federation
from fl_app.experiment.evaluation import Evaluator, measured_sets
from fl_app.experiment.manifest import Flags, client_facts, write_manifest, write_set_aside
from fl_app.experiment.runtime import Runtime, use_threads
from fl_app.runs.folder import RunFolder
from fl_app.runs.overview import Overview
from fl_app.runs.progress import Observer
from fl_app.simulation.nodes import Dispatch, SimulatedNodes
from fl_app.simulation.resources import simulation_threads
from fl_app.simulation.setup import WorkerSetup
from fl_app.simulation.worker import simulated_clients
from fl_app.tiers.adversary import poisoned_share
from fl_app.tiers.global_server import run_rounds
from fl_app.tiers.recorder import Recorder
from fl_app.tiers.tier import Tier


class Workers(Protocol):
    count: int
    is_cluster: bool

    def set_up(self, setup: WorkerSetup) -> Dispatch: ...


def simulate(
    folder: RunFolder,
    federation: Federation,
    overview: Overview,
    workers: Workers,
    observer: Observer | None = None,
) -> None:
    """Run the rounds that the folder lacks. `overview` is stored for the report."""
    runtime = _servers_runtime(folder.config, federation)
    threads = simulation_threads(folder.config, runtime.stack_size)
    runtime.config = runtime.config.model_copy(update={"threads": threads})
    config = folder.config.model_copy(update={"threads": threads})
    use_threads(threads)

    splits, hierarchy, model_parts = federation.splits, federation.hierarchy, runtime.model_parts
    shares, set_aside = _screened(config, federation)
    if set_aside:
        write_set_aside(folder, federation, set_aside)
    write_manifest(
        folder,
        federation.source,
        splits,
        hierarchy,
        client_facts(federation, set_aside),
        overview,
        model_parts.digest,
        federation.outliers,
    )

    parts = _examples_for_workers(runtime, federation, shares)
    setup = WorkerSetup(
        config=config,
        code=own_code(config),
        folder=str(Path.cwd()),
        gpus=visible_gpus(),
        hierarchy=hierarchy,
        task=federation.task,
        base=model_parts.base,
    )
    for name, part in parts.items():
        setup.add(name, part, workers.is_cluster)
    clients = simulated_clients(runtime, setup, parts)
    nodes = SimulatedNodes(workers.set_up(setup), hierarchy, clients, workers.count)
    recorder = Recorder(
        folder,
        Evaluator(runtime, splits),
        hierarchy,
        model_parts,
        observer=observer,
        mismatches=federation.mismatches,
    )
    run_rounds(Tier(runtime, hierarchy), recorder, nodes)


def compute_features(config: Config, federation: Federation) -> None:
    """Fill the cache behind a frozen backbone in one go, and with every core."""
    runtime, shares = _servers_runtime(config, federation), federation.shares
    poisoned = [
        poisoned_share(runtime, shares[n], n) for n in sorted(federation.hierarchy.attackers)
    ]
    sets = measured_sets(runtime, federation.splits).values()
    runtime.model_parts.features_of(
        [*shares, *federation.local_tests.values(), *poisoned, federation.splits.scoring, *sets]
    )


def _servers_runtime(config: Config, federation: Federation) -> Runtime:
    if config.device == "cuda":  # the head of a cluster may lack the GPUs that its workers have
        config = config.model_copy(update={"device": "auto"})
    return Runtime(config, federation.task, federation.splits.scoring)


def _examples_for_workers(
    runtime: Runtime, federation: Federation, shares: list[Examples]
) -> dict[str, Examples]:
    """Under the names that `WorkerSetup.parts` lists."""
    parts = {"scoring": federation.splits.scoring}
    parts |= {str(client): share for client, share in enumerate(shares)}
    parts |= {f"test-{client}": test for client, test in federation.local_tests.items()}
    if not runtime.model_parts.base.extractor:
        return parts
    # Workers get only features, so the attackers' images have to be poisoned here.
    for client in federation.hierarchy.attackers:
        parts[f"poisoned-{client}"] = poisoned_share(runtime, shares[client], client)
    return _in_one_array({name: runtime.model_parts.encode(part) for name, part in parts.items()})


def _in_one_array(parts: dict[str, Examples]) -> dict[str, Examples]:
    """The same examples as rows of one array, which workers can map and need not copy."""
    whole = join(list(parts.values())).shared()
    spans = pairwise(np.cumsum([0, *map(len, parts.values())]))
    return {name: whole[start:end] for name, (start, end) in zip(parts, spans, strict=True)}


def _screened(config: Config, federation: Federation) -> tuple[list[Examples], Flags | None]:
    """Each client's examples once it has set aside those that do not belong, and which it did."""
    if not (config.outliers and config.outliers.screen):
        return list(federation.shares), None
    from clients.data.screen import Screen

    screen = Screen(federation.splits.scoring)
    set_aside = [screen.misfits(share) for share in federation.shares]
    kept = [share[~flags] for share, flags in zip(federation.shares, set_aside, strict=True)]
    return kept, set_aside
