"""A deployed round's time, and each participant's memory."""

import subprocess
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil

from benchmarks.printing import print_table
from tests.rehearsal import Rehearsal

_IMAGES_A_CLIENT, _HELD_OUT, _CLASSES = 800, 400, 10
_CASES = (("cnn", 12, 2, 4), ("resnet18", 3, 2, 4), ("cnn", 8, 1, 30))
"""The model, and the numbers of rounds, edges and clients."""


def measure(scratch: Path, repeats: int) -> None:
    rows = []
    for model, rounds, edges, clients in _CASES:
        home = Path(tempfile.mkdtemp(dir=scratch))
        data = _write_images(home / "images.npz", clients)
        with Rehearsal(home, {}) as federation:
            # Every other setting keeps its default, `threads` and the defence among them.
            federation.plan["experiment"] = {"model": model, "rounds": rounds, "data": str(data)}
            federation.plan["set"] = {}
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


def _write_images(file: Path, clients: int) -> Path:
    """Grey images of 28x28: a pattern for each class, under noise."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 128, (_CLASSES, 28, 28), np.uint8)
    counts = {"train": clients * _IMAGES_A_CLIENT, "val": _HELD_OUT, "test": _HELD_OUT}
    arrays: dict[str, Any] = {}
    for split, count in counts.items():
        labels = np.arange(count) % _CLASSES
        noise = rng.integers(0, 128, (count, 28, 28), np.uint8)
        arrays |= {f"{split}_images": patterns[labels] + noise, f"{split}_labels": labels}
    np.savez(file, **arrays)
    return file


def _memory(process: "subprocess.Popen[bytes]") -> tuple[int, int]:
    """The bytes that only this process holds, and its resident size with shared libraries."""
    if process.poll() is not None:
        return 0, 0
    used = psutil.Process(process.pid).memory_info()
    return used.rss - getattr(used, "shared", 0), used.rss
