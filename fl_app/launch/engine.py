"""Runs a queue of runs on a private Flower engine, and restarts that when a worker dies."""

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from pathlib import Path

from fl_app.interface.progress import Watcher
from fl_app.launch import flower
from fl_app.launch.cluster import Cluster
from fl_app.launch.resources import Needs, federation_config
from fl_app.runs.files import read_json, write_json
from fl_app.runs.folder import RunFolder
from fl_app.runs.summary import conclude
from fl_app.simulation.dispatch import WorkerLostError

MAX_RESTARTS = 3


def launch(
    folders: Sequence[RunFolder], needs: Sequence[Needs], cluster: Cluster | None, watcher: Watcher
) -> dict[Path, str]:
    """Bring each run to its end, and return the errors of those that failed."""
    resources = federation_config(needs, own_cluster=not cluster)
    queue, errors, restarts = deque(folders), {}, Counter[Path]()

    def finish(error: str | None) -> None:
        folder = queue.popleft()
        if error:
            errors[folder.path] = error
            conclude(folder, "failed", error)
        watcher.finished(folder, error)

    while queue:
        try:
            _run_engine(list(queue), resources, cluster, watcher.look, finish)
        except WorkerLostError as lost:
            restarts[queue[0].path] += 1
            if restarts[queue[0].path] > MAX_RESTARTS:
                finish(f"a worker died after each of {MAX_RESTARTS} restarts: {lost}")
            else:
                watcher.say("A worker died. Restarting from the checkpoint.")
        except KeyboardInterrupt:
            if queue and queue[0].summary()["status"] != "completed":
                conclude(queue[0], "interrupted")
            raise
    return errors


def _run_engine(
    queue: Sequence[RunFolder],
    resources: str,
    cluster: Cluster | None,
    look: Callable[[RunFolder], None],
    finish: Callable[[str | None], None],
) -> None:
    queue[0].write_summary(queue[0].summary() | {"status": "running"})
    with flower.private_home() as home:
        env = flower.environment(home) | (cluster.environment if cluster else {})
        write_json(home / "queue.json", [str(folder.path) for folder in queue])
        app = flower.write_app(
            home,
            "fl_app.simulation.server_app:app",
            "fl_app.simulation.client_app:app",
            {"queue": str(home / "queue.json")},
        )
        with flower.simulation(app, resources, home, env) as is_running:
            for position, folder in enumerate(queue):
                file = home / f"outcome-{position}.json"
                while is_running() and not file.exists():
                    look(folder)
                    time.sleep(0.25)
                look(folder)
                outcome = read_json(file) if file.exists() else {"lost": flower.log_tail(home)}
                if "lost" in outcome:
                    raise WorkerLostError(outcome["lost"])
                finish(outcome["error"])
