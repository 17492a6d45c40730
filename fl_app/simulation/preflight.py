"""The checks that need the data and the model, and the workers that a run then calls for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from clients.attacks.label_flip import output_order
from clients.data.examples import Examples
from clients.errors import DataError
from clients.memory import memory_limit
from clients.tables.spec import TableSpec
from clients.training.devices import choose_device, cuda_obstacle, device_name, mps_obstacle
from edge.round import sample_size
from fl_app.config.schema import Config, Strategy
from fl_app.errors import InputError
from fl_app.experiment.builders import build_attack
from fl_app.experiment.data import Federation, federate
from fl_app.experiment.hierarchy import Hierarchy
from fl_app.experiment.overview import overview_of
from fl_app.experiment.runtime import Runtime, tried_runtime
from fl_app.experiment.threads import cores
from fl_app.runs.overview import Overview
from fl_app.simulation.engine import Cluster
from fl_app.simulation.resources import Needs, simulation_threads, stack_count, worker_count
from fl_app.tiers.adversary import poisoned_share
from fl_app.tiers.flower_client import first_model
from strategies import registry
from strategies.arrays import Weights
from strategies.flower_adapter import least_replies
from strategies.plugins import describe

_PROCESS_BYTES, _CUDA_CONTEXT_BYTES = 500e6, 800e6
_LEAST_ON_GPUS = 4
"""Workers that keep a GPU busy while some of them are in Python."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A run that has passed its checks, with all that they have found out."""

    config: Config
    needs: Needs
    data_overview: Overview
    """What the run's folder keeps. It names no device, since a run may be resumed on another."""
    overview: Overview
    """With the device, for the terminal."""
    uses_features: bool
    held_federation: Federation | None

    def federation(self) -> Federation:
        return self.held_federation or federate(self.config)

    def without_data(self) -> "Plan":
        """For a sweep, whose runs' examples may not all fit in memory at once."""
        return replace(self, held_federation=None)


def preflight(
    config: Config, cluster: Cluster | None = None, encoding: TableSpec | None = None
) -> Plan:
    federation = federate(config, encoding)
    hierarchy = federation.hierarchy
    _refuse_too_few_replies(config, hierarchy)
    gpus = _gpus(config, cluster)
    runtime = tried_runtime(config, federation.task, federation.splits.scoring)
    is_on_mps = config.device == "mps" and runtime.task.has_data
    if is_on_mps and (obstacle := mps_obstacle(runtime.trainer.path.model)):
        raise InputError(f"device: mps fails or errs on {obstacle}. Use device: cpu")
    model = first_model(runtime)
    if runtime.app and config.outliers:
        raise InputError("outliers: a ClientApp keeps its data to itself")
    if hierarchy.attackers:
        _rehearse_attack(runtime, federation.shares[min(hierarchy.attackers)], model)

    model_bytes = sum(values.nbytes for values in model.values())
    data_bytes = sum(share.nbytes for share in federation.shares)
    overview = overview_of(config, federation)
    return Plan(
        config=config,
        needs=_needs(runtime, hierarchy, model_bytes, data_bytes, gpus, cluster),
        data_overview=overview,
        overview=_with_device(overview, config, gpus, cluster),
        uses_features=runtime.model_parts.base.extractor is not None,
        held_federation=federation,
    )


def _with_device(
    overview: Overview, config: Config, gpus: int, cluster: Cluster | None
) -> Overview:
    if cluster:
        return overview.on(f"cuda ({gpus} in the cluster)" if gpus else "cpu")
    if config.device == "auto" and (obstacle := cuda_obstacle()):
        remarks = [*overview.remarks, f"Training on the CPU, since {obstacle}."]
        overview = overview.model_copy(update={"remarks": remarks})
    return overview.on(device_name(choose_device(config.device)))


def _rehearse_attack(runtime: Runtime, share: Examples, model: Weights) -> None:
    try:
        attack = build_attack(runtime.config, runtime.task.spec)
        attack.check(model)
        if not runtime.app:
            poisoned_share(runtime, share, 0)
        elif attack.takes_over or attack.overrides("poison"):
            output_order(attack, model)
    except Exception as error:
        cause = error if isinstance(error, DataError) else describe(error)
        raise InputError(f"attack: {cause}") from error


def _gpus(config: Config, cluster: Cluster | None) -> int:
    """How many CUDA GPUs the workers share. A named device that is not there is refused."""
    where = "in the cluster" if cluster else "on this machine"
    if config.device == "mps" and not torch.mps.is_available():
        raise InputError(f"device: PyTorch sees no mps device {where}")
    if config.device not in ("auto", "cuda"):
        return 0
    if cluster:
        found = cluster.gpus
    elif obstacle := cuda_obstacle():
        if config.device == "cuda":
            raise InputError(f"device: {obstacle}")
        found = 0
    else:
        found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if config.device == "cuda" and not found:
        raise InputError(f"device: PyTorch sees no cuda device {where}")
    return found


def _refuse_too_few_replies(config: Config, hierarchy: Hierarchy) -> None:
    share, attackers = config.topology.participation, hierarchy.attackers
    if not config.edge:
        _refuse_too_few_at("server", config.server, range(hierarchy.clients), share, attackers)
        return
    for edge, clients in enumerate(hierarchy.edges):
        if edge not in hierarchy.compromised:  # a compromised edge runs no defence
            _refuse_too_few_at("edge", config.edge, clients, share, attackers)
    edges = range(len(hierarchy.edges))
    _refuse_too_few_at("server", config.server, edges, 1.0, hierarchy.compromised)


def _refuse_too_few_at(
    key: str,
    strategy: Strategy,
    senders: Sequence[int],
    participation: float,
    malicious: frozenset[int],
) -> None:
    replies = sample_size(len(senders), participation)
    for stage in strategy.stages:
        options = stage.options
        if stage.true_attacker_count and stage is strategy:
            # The fewest attackers that any sample of this size can hold.
            honest = len(set(senders) - malicious)
            options["num_malicious_nodes"] = max(0, replies - honest)
        needed = least_replies(registry.strategy_class(stage.name), options)
        if replies < needed:
            raise InputError(
                f"{key}: {stage.name} needs {needed} replies (4 times the malicious nodes, "
                f"plus 3) and would get {replies}, so the model could never change. Give it "
                "more senders, or use another strategy"
            )


def _needs(
    runtime: Runtime,
    hierarchy: Hierarchy,
    model_bytes: int,
    data_bytes: int,
    gpus: int,
    cluster: Cluster | None,
) -> Needs:
    config, edges = runtime.config, len(hierarchy.edges)
    stacks = stack_count(config, runtime.stack_size)
    threads = simulation_threads(config, runtime.stack_size)
    largest_group = max(map(len, hierarchy.edges), default=hierarchy.clients)
    replies = sample_size(largest_group, config.topology.participation)

    memory = memory_limit()
    if (needed := model_bytes * max(replies, edges) * 2 + data_bytes) > memory:
        raise InputError(
            f"topology: the models of one round need about {needed / 1e9:,.0f} GB of memory, and "
            f"{memory / 1e9:.0f} GB are available. Use more edges or a lower participation"
        )
    # A worker holds about three copies of each reply, and twelve models' worth for training.
    worker_bytes = _PROCESS_BYTES + model_bytes * (3 * replies + 12)
    workers_share = 0.75 if gpus else 0.4
    affordable = max(1, int((memory - data_bytes) * workers_share / worker_bytes))
    if gpus and (cluster or not runtime.task.has_data):
        # A cluster's GPUs and a ClientApp's model cannot be measured from here.
        affordable = gpus
    elif gpus:
        gpu_bytes = _CUDA_CONTEXT_BYTES + data_bytes + runtime.trainer.gpu_bytes(replies)
        free = min(torch.cuda.mem_get_info(gpu)[0] for gpu in range(gpus))
        # The global server scores on the first GPU, which takes about one worker's room.
        affordable = max(1, min(gpus * int(free / gpu_bytes) - 1, affordable))

    if config.workers != "auto":
        workers = min(config.workers, stacks)
    elif gpus:
        slots = max(edges, gpus, min(stacks, _LEAST_ON_GPUS))
        workers = worker_count(edges, stacks, slots, affordable)
    else:
        workers = worker_count(edges, stacks, max(1, cores() // threads), affordable)
    return Needs(workers=workers, threads=threads, affordable=affordable, gpus=gpus)
