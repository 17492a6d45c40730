"""A deployed round's overhead, and each participant's memory."""

import subprocess
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks.printing import print_table
from tests.rehearsal import Rehearsal

# One step on two images and no scoring, so that a round is all but pure overhead.
_IDLE = {"edge": "fedavg", "training.steps": 1, "training.batch_size": 2, "calibrate": False}
_CASES = (("cnn", 12, 2, 4), ("resnet18", 6, 2, 4), ("cnn", 8, 1, 30))


def measure(scratch: Path, repeats: int) -> None:
    rows = []
    for model, rounds, edges, clients in _CASES:
        settings = _IDLE | {"model": model, "rounds": rounds}
        with Rehearsal(Path(tempfile.mkdtemp(dir=scratch)), settings) as federation:
            hosts = dict(list(federation.plan["edges"].items())[:edges])
            for first, edge in enumerate(hosts.values()):
                edge["clients"] = [f"client-{n}" for n in range(first, clients, edges)]
            federation.plan["edges"] = hosts
            federation.start(*(bundle.name for bundle in federation.issue().bundles))
            watched = [federation.processes[name] for name in ("server", "north", "client-0")]
            peaks = np.zeros((len(watched), 2))

            def is_done() -> bool:
                np.maximum(peaks, list(map(_memory, watched)), out=peaks)  # noqa: B023
                return all(process.poll() is not None for process in watched)  # noqa: B023

            federation.until(is_done, 900)
            federation.finish()
        records = federation.run.rounds()
        assert all(record["usable_replies"] == clients for record in records)
        seconds = median(record["seconds"] for record in records[1:])
        rows.append(
            [
                model,
                str(edges),
                str(clients),
                *(f"{own:.0f} ({resident:.0f})" for own, resident in peaks / 1e6),
                f"{seconds:.2f}",
            ]
        )
    memory = [f"{role}, MB (resident)" for role in ("Global server", "Edge", "Client")]
    print_table(["Model", "Edges", "Clients", *memory, "Seconds a round"], rows)


def _memory(process: "subprocess.Popen[bytes]") -> tuple[int, int]:
    """Its own pages, and those with the libraries' files, which the system can drop and reread."""
    if process.poll() is not None:
        return 0, 0
    used = psutil.Process(process.pid).memory_info()
    return used.rss - getattr(used, "shared", 0), used.rss
