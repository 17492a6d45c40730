"""Starts Hedgerow or a peer on some workloads, and collects each round's time and accuracy."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from fl_app.config.schema import Config
from fl_app.experiment.threads import cores
from fl_app.interface import api, child_processes
from tests import bare_flower

ROOT = Path(__file__).parents[1]
PFL = ROOT / ".venv-pfl"


@dataclass(frozen=True)
class Timing:
    seconds: list[float]
    """Each round's time, except the first round's, which includes the start-up."""
    accuracy: float

    @property
    def steady(self) -> float:
        """The mean from the third round on, if there is one, since some workers start late."""
        return fmean(self.seconds[1:] or self.seconds)


def hedgerow(config: Config, scratch: Path) -> Timing:
    rounds = api.run(config.model_dump(), out=tempfile.mkdtemp(dir=scratch), quiet=True).rounds
    return Timing(rounds["seconds"].tolist()[1:], rounds["accuracy"].iloc[-1])


def command(*words: object) -> float:
    """The seconds that Python takes with these arguments."""
    began = time.perf_counter()
    subprocess.run([sys.executable, *map(str, words)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def cli(*words: object) -> float:
    return command(Path(sys.executable).with_name("hedgerow"), *words)


def flower_app(client: str, folder: Path) -> Timing:
    clients = json.loads((folder / "workload.json").read_text())["clients"]
    apps = "benchmarks.peers.flower_apps"
    resources = f"num-supernodes={clients} client-resources-num-cpus=1 init-args-num-cpus={cores()}"
    with child_processes.private_home() as home:
        app = bare_flower.write_app(
            home, f"{apps}:server", f"{apps}:{client}", {"workload": str(folder)}
        )
        with _simulation(app, resources, home, _environment(home)) as is_running:
            while is_running():
                time.sleep(0.25)
            return _timing(folder, home)


@contextmanager
def _simulation(
    app: Path, resources: str, home: Path, env: Mapping[str, str]
) -> Iterator[Callable[[], bool]]:
    """Run an app on a SuperLink of its own. Yields a way to ask whether it still runs."""
    port = bare_flower.free_port()
    bare_flower.write_connection(home, port, insecure=True)
    superlink = ["flower-superlink", "--insecure", "--simulation", f"--port={port}"]
    run = ["flwr", "run", str(app), "--stream", "--federation-config", resources]
    with child_processes.guarded(superlink, home, env, removes_home=True) as link:
        bare_flower.wait_for_port(port, link, home)
        with child_processes.guarded(run, home, env) as stream:
            yield lambda: link.poll() is None and stream.poll() is None


def under_torchrun(module: str, folders: Sequence[Path], processes: int = 0) -> list[Timing]:
    """By default with a process on each core."""
    packages = PFL if module == "pfl_app" else ROOT
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    torchrun += [f"--nproc-per-node={processes or cores()}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={bare_flower.free_port()}"]
    words = [*torchrun, "-m", f"benchmarks.peers.{module}", *map(str, folders)]
    with child_processes.private_home() as home:
        env = _environment(home) | {"PYTHONPATH": f"{packages}:{ROOT}", "PFL_PYTORCH_DEVICE": "cpu"}
        env["OMP_NUM_THREADS"] = "1"
        with child_processes.guarded(words, home, env) as process:
            process.wait()
        return [_timing(folder, home) for folder in folders]


def _environment(home: Path) -> dict[str, str]:
    """Peers run in Hedgerow's environment: no outbound calls, and the same allocator settings."""
    return child_processes.environment(home) | {"PYTHONPATH": str(ROOT)}


def _timing(folder: Path, home: Path) -> Timing:
    log = folder / "log.jsonl"
    rounds = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    if len(rounds) != json.loads((folder / "workload.json").read_text())["rounds"]:
        raise RuntimeError(f"the peer did not finish:\n{child_processes.log_tail(home)}")
    log.unlink()
    return Timing([b["time"] - a["time"] for a, b in pairwise(rounds)], rounds[-1]["accuracy"])
