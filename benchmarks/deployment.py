"""A deployed round's overhead, and each participant's memory."""

import subprocess
import tempfile
from pathlib import Path
from statistics import median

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
            peaks = [0] * len(watched)

            def is_done() -> bool:
                peaks[:] = map(max, peaks, map(_resident, watched))  # noqa: B023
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
                *(f"{peak / 1e6:.0f}" for peak in peaks),
                f"{seconds:.2f}",
            ]
        )
    memory = [f"{role}, MB" for role in ("Global server", "Edge", "Client")]
    print_table(["Model", "Edges", "Clients", *memory, "Seconds a round"], rows)


def _resident(process: "subprocess.Popen[bytes]") -> int:
    """With its libraries counted whole, as on a machine of its own."""
    return psutil.Process(process.pid).memory_info().rss if process.poll() is None else 0
