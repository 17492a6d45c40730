"""Flower's simulation engine on Ray, inside this process."""

import socket
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import chdir
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid, ServerApp

from fl_app.errors import InputError, RunError
from fl_app.experiment.threads import cores
from fl_app.simulation import client_app, flower_private
from fl_app.simulation.dispatch import GridWorkers
from fl_app.simulation.resources import Needs, actor_resources

_WARM_WORKERS = 2


@dataclass(frozen=True)
class Cluster:
    """A Ray that somebody else started. The node that launches a run may have no GPU itself."""

    cpus: int
    gpus: int


class Engine:
    def __init__(self, home: Path, address: str | None = None) -> None:
        self.home, self.address = home, address
        self._ended = threading.Event()
        self._running: Future[None] | None = None
        if address:
            _refuse_if_silent(address)

    def start(self) -> Cluster | None:
        """From the main thread only: Ray's processes end with the thread that started them."""
        # Ray is imported first, since its workers cannot begin their own imports until it starts.
        import_module("ray")
        # Actors import from the folder that Ray starts in, so that must not be the user's.
        with chdir(self.home), ThreadPoolExecutor(1) as pool:
            pool.submit(import_module, "torch")
            return self._start_ray()

    def workers(self, needs: Needs) -> GridWorkers:
        """Start the actors. Flower's ServerApp only lends its Grid, which reaches them."""
        import ray

        if not ray.is_initialized():
            self.start()
        resources = actor_resources(needs, None if self.address else self._own_cpus())
        grid, server = Future[Grid](), ServerApp()
        self._ended = ended = threading.Event()

        @server.main()
        def lend_grid(lent: Grid, context: Any) -> None:
            grid.set_result(lent)
            ended.wait()

        count = flower_private.pool_size(resources)
        pool = ThreadPoolExecutor(1)
        self._running = running = pool.submit(
            flower_private.run_engine, server, client_app.app, resources
        )
        return GridWorkers(grid.result(timeout=120), count, bool(self.address), running.done)

    def stop(self) -> None:
        """Flower keeps a dead actor in its pool, so only a new engine can carry on after one."""
        self._ended.set()
        if self._running:
            self._running.exception()

    def _own_cpus(self) -> int:
        """The CPUs that Ray is told of. It warms up a worker for each, but limits no threads."""
        return 1 if self.address else min(cores(), _WARM_WORKERS)

    def _start_ray(self) -> Cluster | None:
        import ray

        quiet: dict[str, Any] = {"logging_level": "ERROR", "log_to_driver": False}
        try:
            if not self.address:
                _skip_idle_services()
                preload = {"preload_python_modules": ["fl_app.simulation.warm_up"]}
                ray.init("local", num_cpus=self._own_cpus(), _system_config=preload, **quiet)
                return None
            ray.init(self.address, **quiet)
        except Exception as error:
            if self.address:
                raise InputError(f"--ray-address: cannot join {self.address} ({error})") from error
            raise RunError(f"Ray did not start ({error})") from error
        found = ray.cluster_resources()
        return Cluster(int(found.get("CPU", 0)), int(found.get("GPU", 0)))


def _skip_idle_services() -> None:
    """Ray has no switch for these three processes, which cost seconds and serve no one here."""
    from ray._private.node import Node

    for service in ("start_monitor", "start_api_server", "start_log_monitor"):
        setattr(Node, service, lambda *arguments, **keywords: None)


def _refuse_if_silent(address: str) -> None:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"--ray-address: no Ray head answers at {address} ({error})") from error
