"""Starts Hedgerow or a peer on some workloads, and collects each round's time and accuracy."""

import json
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from fl_app.config.schema import Config
from fl_app.interface.progress import Watcher, terminal
from fl_app.launch import flower
from fl_app.launch.engine import launch
from fl_app.launch.resources import cores
from fl_app.runs.folder import RunFolder
from fl_app.simulation.preflight import preflight

ROOT = Path(__file__).parents[1]
PFL = ROOT / ".venv-pfl"


@dataclass(frozen=True)
class Timing:
    seconds: list[float]
    """Of each round but the first, which pays for the start."""
    accuracy: float

    @property
    def steady(self) -> float:
        """Without the second round either, where there are more: some workers start late."""
        return fmean(self.seconds[1:] or self.seconds)


def hedgerow(
    configs: Sequence[Config], scratch: Path, watcher: type[Watcher] = Watcher
) -> list[Timing]:
    folders = [RunFolder.create(Path(tempfile.mkdtemp(dir=scratch)), config) for config in configs]
    with watcher(terminal(quiet=True), folders) as watching:
        if errors := launch(
            folders, [preflight(config).needs for config in configs], None, watching
        ):
            raise RuntimeError(errors)
    records = [folder.rounds() for folder in folders]
    return [
        Timing([r["seconds"] for r in rounds[1:]], rounds[-1]["accuracy"]) for rounds in records
    ]


def flower_app(client: str, task: Path) -> Timing:
    clients = json.loads((task / "task.json").read_text())["clients"]
    apps = "benchmarks.peers.flower_apps"
    resources = f"num-supernodes={clients} client-resources-num-cpus=1 init-args-num-cpus={cores()}"
    with flower.private_home() as home:
        app = flower.write_app(home, f"{apps}:server", f"{apps}:{client}", {"task": str(task)})
        with flower.simulation(app, resources, home, _environment(home)) as is_running:
            while is_running():
                time.sleep(0.25)
            return _timing(task, home)


def process_a_core(module: str, tasks: Sequence[Path], packages: Path = ROOT) -> list[Timing]:
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={cores()}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={flower.free_port()}"]
    command = [*torchrun, "-m", f"benchmarks.peers.{module}", *map(str, tasks)]
    with flower.private_home() as home:
        env = _environment(home) | {"PYTHONPATH": f"{packages}:{ROOT}", "PFL_PYTORCH_DEVICE": "cpu"}
        with flower.guarded(command, home, env) as process:
            process.wait()
        return [_timing(task, home) for task in tasks]


def _environment(home: Path) -> dict[str, str]:
    """Peers get Hedgerow's: no outbound calls, and the same allocator settings."""
    return flower.environment(home) | {"PYTHONPATH": str(ROOT)}


def _timing(task: Path, home: Path) -> Timing:
    log = task / "log.jsonl"
    rounds = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    if len(rounds) != json.loads((task / "task.json").read_text())["rounds"]:
        raise RuntimeError(f"the peer did not finish:\n{flower.log_tail(home)}")
    log.unlink()
    return Timing([b["time"] - a["time"] for a, b in pairwise(rounds)], rounds[-1]["accuracy"])
