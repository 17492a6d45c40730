"""How many workers a run gets, and how they share cores and GPUs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import joblib

from edge.round import sample_size
from fl_app.config.schema import Config

_MOST_WORKERS_A_CORE = 3
_RAY_STEPS = 10_000
"""Ray counts a resource in ten-thousandths."""


@dataclass(frozen=True, kw_only=True)
class Needs:
    workers: int
    threads: int
    tasks: int
    gpus: int = 0
    """Those that the workers share."""


def cores() -> int:
    return joblib.cpu_count()


def parallel_tasks(config: Config) -> int:
    """Messages that can be worked on at once: edges, or a flat federation's batches of clients."""
    topology = config.topology
    sampled = sample_size(topology.clients, topology.participation)
    return topology.edges or min(sampled, max(cores(), sampled // 50))


def thread_count(config: Config) -> int:
    """From the config and the machine alone, since it changes the last bits of the weights."""
    return max(1, cores() // parallel_tasks(config)) if config.threads == "auto" else config.threads


def worker_count(tasks: int, slots: int, affordable: int) -> int:
    """The fewest workers whose last wave still fills every core: 3 for 5 edges on 2 cores."""
    for workers in range(slots, min(_MOST_WORKERS_A_CORE * slots, affordable, tasks) + 1):
        if not 0 < tasks % workers < slots:
            return workers
    return max(1, min(tasks, slots, 2 * affordable))


def gpu_share(workers_a_gpu: int) -> float:
    """Just under the exact share, which Flower's float32 may round up, losing a worker."""
    return 1.0 if workers_a_gpu == 1 else (math.ceil(_RAY_STEPS / workers_a_gpu) - 1) / _RAY_STEPS


def federation_config(needs: Sequence[Needs], own_cluster: bool) -> str:
    """Flower's settings for an engine that can run all of these."""
    # On GPUs the hungriest run decides, since too many workers there run out of memory.
    on_gpus = [need for need in needs if need.gpus]
    tight = [need for need in on_gpus if need.workers < need.tasks]
    chosen = min(tight, key=_workers) if tight else max(on_gpus or needs, key=_workers)
    settings: dict[str, float] = {
        "num-supernodes": min(256, max(need.tasks for need in needs)),
        "client-resources-num-cpus": chosen.threads,
    }
    if own_cluster:
        settings["init-args-num-cpus"] = chosen.workers * chosen.threads
    if chosen.gpus:
        settings["client-resources-num-gpus"] = gpu_share(math.ceil(chosen.workers / chosen.gpus))
    return " ".join(f"{key}={value}" for key, value in settings.items())


def _workers(need: Needs) -> int:
    return need.workers
