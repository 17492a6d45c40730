"""One simulated run, seen from the global server."""

from itertools import pairwise
from pathlib import Path
from typing import Protocol

import numpy as np

from clients.data.examples import Examples, join
from clients.training.devices import visible_gpus
from fl_app.config.names import own_code
from fl_app.config.schema import Config
from fl_app.experiment.data import Federation, federate
from fl_app.experiment.evaluation import Evaluator, measured_sets
from fl_app.experiment.manifest import Flags, client_facts, write_manifest, write_set_aside
from fl_app.experiment.overview import overview_of
from fl_app.experiment.runtime import Runtime, use_threads
from fl_app.experiment.sources import read_outliers
from fl_app.runs.folder import RunFolder
from fl_app.runs.progress import Observer
from fl_app.runs.resuming import stored_encoding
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


def simulate(folder: RunFolder, workers: Workers, observer: Observer | None = None) -> None:
    federation = federate(folder.config, stored_encoding(folder))
    source, splits, hierarchy = federation.source, federation.splits, federation.hierarchy
    runtime = _servers_runtime(folder.config, federation)
    threads = simulation_threads(folder.config, runtime.stack_size)
    runtime.config = runtime.config.model_copy(update={"threads": threads})
    config, model_parts = folder.config.model_copy(update={"threads": threads}), runtime.model_parts
    use_threads(threads)
    shares, set_aside = _screened(config, federation)
    if set_aside:
        write_set_aside(folder, federation, set_aside)
    facts, overview = client_facts(federation, set_aside), overview_of(config, federation)
    outliers = read_outliers(config)
    write_manifest(folder, source, splits, hierarchy, facts, overview, model_parts.digest, outliers)

    parts = {"scoring": splits.scoring} | {str(n): share for n, share in enumerate(shares)}
    parts |= {f"test-{n}": test for n, test in federation.local_tests.items()}
    if model_parts.base.extractor:  # workers then hold features, and cannot poison images
        parts |= {
            f"poisoned-{n}": poisoned_share(runtime, shares[n], n) for n in hierarchy.attackers
        }
        parts = _in_one_array({name: model_parts.encode(part) for name, part in parts.items()})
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


def compute_features(config: Config) -> None:
    """Fill the cache behind a frozen backbone in one go, and with every core."""
    federation = federate(config)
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


def _in_one_array(parts: dict[str, Examples]) -> dict[str, Examples]:
    whole = join(list(parts.values())).shared()
    spans = pairwise(np.cumsum([0, *map(len, parts.values())]))
    return {name: whole[start:end] for name, (start, end) in zip(parts, spans, strict=True)}


def _screened(config: Config, federation: Federation) -> tuple[list[Examples], Flags | None]:
    """Each client's examples once it has set aside those that do not belong, and which it did."""
    if not (config.outliers and config.outliers.screen):
        return list(federation.shares), None
    from clients.data.screen import Screen

    set_aside = list(map(Screen(federation.splits.scoring).misfits, federation.shares))
    return [s[~flags] for s, flags in zip(federation.shares, set_aside, strict=True)], set_aside
