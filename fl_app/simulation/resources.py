"""How many workers a run gets, and how they share cores and GPUs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from edge.round import sample_size
from fl_app.config.schema import Config
from fl_app.experiment.threads import cores, thread_count

_MOST_WORKERS_A_CORE = 3
_RAY_STEPS = 10_000
"""Ray counts a resource in ten-thousandths."""


@dataclass(frozen=True, kw_only=True)
class Needs:
    workers: int
    threads: int
    affordable: int
    """The most workers that fit in memory."""
    gpus: int = 0
    """Those that the workers share."""


def stack_count(config: Config, stack_size: int) -> int:
    """The pieces of a round's training that can be worked on at once."""
    topology = config.topology
    groups = topology.edges or 1
    sampled = sample_size(math.ceil(topology.clients / groups), topology.participation)
    return min(topology.clients, groups * math.ceil(sampled / stack_size))


def simulation_threads(config: Config, stack_size: int) -> int:
    """It must not depend on the worker count, since threads change the weights' last bits."""
    return thread_count(config, stack_size, processes=stack_count(config, stack_size))


def worker_count(edges: int, stacks: int, slots: int, affordable: int) -> int:
    """How many workers to start, where `slots` of them can compute at full speed at once.

    With more edges than slots, the edges run in waves. This takes the fewest workers whose last
    wave still fills every slot: 3 for 5 edges on 2 cores.
    """
    if slots < edges:
        for workers in range(slots, min(_MOST_WORKERS_A_CORE * slots, affordable, edges) + 1):
            last_wave = edges % workers or workers
            if last_wave >= slots:
                return workers
    return max(1, min(stacks, slots, affordable))


def pooled(needs: Sequence[Needs], has_named_workers: bool) -> Needs:
    """For an engine that runs all of these. Several runs at once can fill any number of cores."""
    threads = min(need.threads for need in needs)
    affordable = min(need.affordable for need in needs)
    workers = max(need.workers for need in needs)
    gpus = max(need.gpus for need in needs)
    if len(needs) > 1 and not (has_named_workers or gpus):
        workers = min(sum(need.workers for need in needs), max(1, cores() // threads))
    if not has_named_workers:
        workers = max(1, min(workers, affordable))
    return Needs(workers=workers, threads=threads, affordable=affordable, gpus=gpus)


def share_of_one(workers: int) -> float:
    """Just under 1 / workers. If Ray rounded it up, the last worker would not fit."""
    return 1.0 if workers == 1 else (math.ceil(_RAY_STEPS / workers) - 1) / _RAY_STEPS


def actor_resources(needs: Needs, cpus: int | None) -> dict[str, float]:
    """What each actor asks of Ray. Flower starts as many actors as fit, so this sets their number.

    `cpus` are those of a Ray that is ours alone, and None on a cluster.
    """
    resources: dict[str, float] = {"num_cpus": needs.threads, "num_gpus": 0.0}
    if cpus:
        share = math.floor(_RAY_STEPS * cpus / (needs.workers + 0.01)) / _RAY_STEPS
        resources["num_cpus"] = share if share < 1 else cpus // needs.workers
    if needs.gpus:
        resources["num_gpus"] = share_of_one(math.ceil(needs.workers / needs.gpus))
    return resources
