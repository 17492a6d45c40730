"""A deployed round's overhead and each participant's memory: 1 server, 2 edges and 4 clients."""

import tempfile
from pathlib import Path
from statistics import fmean

import psutil

from benchmarks.printing import print_table
from benchmarks.scale import total_memory
from tests.rehearsal import NAMES, Rehearsal

# One step on two images and no scoring, so that a round is all but pure overhead.
_IDLE = {"edge": "fedavg", "training.steps": 1, "training.batch_size": 2, "calibrate": False}
_CASES = (("cnn", 4), ("resnet18", 3))


def measure(scratch: Path, repeats: int) -> None:
    rows = []
    for model, rounds in _CASES:
        settings = _IDLE | {"model": model, "rounds": rounds}
        with Rehearsal(Path(tempfile.mkdtemp(dir=scratch)), settings) as federation:
            federation.issue()
            federation.start(*NAMES)
            federation.until(federation.run.completed_rounds)
            pids = [federation.processes[name].pid for name in ("server", "north", "alice")]
            rows.append([model, *(f"{total_memory(psutil.Process(pid)):.2f}" for pid in pids)])
            federation.finish()
        seconds = fmean(record["seconds"] for record in federation.run.rounds()[1:])
        rows[-1].append(f"{seconds:.1f}")
    print_table(["Model", "Global server, GB", "Edge, GB", "Client, GB", "Seconds a round"], rows)
