"""The checks that need the data and the model, and the workers that a run then calls for."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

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
from fl_app.experiment.data import federate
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


@dataclass(frozen=True)
class Plan:
    needs: Needs
    overview: Overview
    uses_features: bool


def preflight(
    config: Config, cluster: Cluster | None = None, encoding: TableSpec | None = None
) -> Plan:
    federation = federate(config, encoding)
    classes, hierarchy = len(federation.source.classes), federation.hierarchy
    _refuse_too_few_replies(config, hierarchy)
    gpus = _gpus(config, cluster)
    runtime = tried_runtime(config, federation.task, federation.splits.scoring)
    if (
        config.device == "mps"
        and classes
        and (obstacle := mps_obstacle(runtime.trainer.path.model))
    ):
        raise InputError(f"device: mps fails or errs on {obstacle}. Use device: cpu")
    model = first_model(runtime)
    if runtime.app and config.outliers:
        raise InputError("outliers: a ClientApp keeps its data to itself")
    for client in sorted(hierarchy.attackers)[:1]:
        _rehearse_attack(runtime, federation.shares[client], model)

    data = sum(share.nbytes for share in federation.shares)
    needs = _needs(
        runtime, hierarchy, sum(values.nbytes for values in model.values()), data, gpus, cluster
    )
    if cluster and gpus:
        device = f"cuda ({gpus} in the cluster)"
    else:
        device = "cpu" if cluster else device_name(choose_device(config.device))
    overview = overview_of(config, federation).on(device)
    if config.device == "auto" and not cluster and (obstacle := cuda_obstacle()):
        remarks = [*overview.remarks, f"Training on the CPU, since {obstacle}."]
        overview = overview.model_copy(update={"remarks": remarks})
    return Plan(needs, overview, bool(runtime.model_parts.base.extractor))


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
    if config.device in ("auto", "cuda") and not cluster and (obstacle := cuda_obstacle()):
        if config.device == "cuda":
            raise InputError(f"device: {obstacle}")
        return 0
    found = cluster.gpus if cluster else torch.cuda.is_available() and torch.cuda.device_count()
    if (config.device == "cuda" and not found) or (
        config.device == "mps" and not torch.mps.is_available()
    ):
        where = "in the cluster" if cluster else "on this machine"
        raise InputError(f"device: PyTorch sees no {config.device} device {where}")
    return int(found) if config.device in ("auto", "cuda") else 0


def _refuse_too_few_replies(config: Config, hierarchy: Hierarchy) -> None:
    share, everyone = config.topology.participation, [range(hierarchy.clients)]
    edges = [
        members for edge, members in enumerate(hierarchy.edges) if edge not in hierarchy.compromised
    ]
    tiers: list[tuple[str, Strategy, Sequence[Sequence[int]], float, frozenset[int]]]
    tiers = [("server", config.server, everyone, share, hierarchy.attackers)]
    if config.edge:
        tiers = [
            ("edge", config.edge, edges, share, hierarchy.attackers),
            ("server", config.server, [range(len(hierarchy.edges))], 1.0, hierarchy.compromised),
        ]
    for key, first, groups, participation, malicious in tiers:
        for section, members in product(first.stages, groups):
            replies = sample_size(len(members), participation)
            options = section.options
            if section.true_attacker_count and section is first:  # the fewest in any sample
                fewest = replies - len(set(members) - malicious)
                options["num_malicious_nodes"] = max(0, fewest)
            needed = least_replies(registry.strategy_class(section.name), options)
            if replies < needed:
                raise InputError(
                    f"{key}: {section.name} needs {needed} replies (4 times the malicious nodes, "
                    f"plus 3) and would get {replies}, so the model could never change. Give it "
                    "more senders, or use another strategy"
                )


def _needs(
    runtime: Runtime,
    hierarchy: Hierarchy,
    model: int,
    data: int,
    gpus: int,
    cluster: Cluster | None,
) -> Needs:
    config, edges = runtime.config, len(hierarchy.edges)
    stacks, threads = (
        stack_count(config, runtime.stack_size),
        simulation_threads(config, runtime.stack_size),
    )
    members = max(map(len, hierarchy.edges), default=hierarchy.clients)
    replies = sample_size(members, config.topology.participation)
    each = _PROCESS_BYTES + model * (3 * replies + 12)  # with copies and activations
    memory = memory_limit()
    if (needed := model * max(replies, edges) * 2 + data) > memory:
        raise InputError(
            f"topology: the models of one round need about {needed / 1e9:,.0f} GB of memory, and "
            f"{memory / 1e9:.0f} GB are available. Use more edges or a lower participation"
        )
    affordable = max(1, int((memory - data) * (0.75 if gpus else 0.4) / each))
    if gpus and (cluster or not runtime.classes):
        affordable = gpus  # what fits there cannot be told from here
    elif gpus:
        on_gpu = _CUDA_CONTEXT_BYTES + data + runtime.trainer.gpu_bytes(replies)
        free = min(torch.cuda.mem_get_info(gpu)[0] for gpu in range(gpus))
        # The global server scores on the first GPU, which takes about one worker's room.
        affordable = max(1, min(gpus * int(free / on_gpu) - 1, affordable))
    slots = max(edges, gpus, min(stacks, _LEAST_ON_GPUS)) if gpus else max(1, cores() // threads)
    workers = worker_count(edges, stacks, slots, affordable)
    if config.workers != "auto":
        workers = min(config.workers, stacks)
    return Needs(workers=workers, threads=threads, affordable=affordable, gpus=gpus)
