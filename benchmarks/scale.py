"""Time and memory with many clients, many images and many rounds."""

import contextlib
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import psutil

import hedgerow
from benchmarks import contenders, workloads
from benchmarks.printing import print_table


def total_memory(process: psutil.Process) -> float:
    """Gigabytes of proportional set size, which counts a shared page once, over a process tree."""
    total = 0
    for member in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += member.memory_full_info().pss
    return total / 1e9


def _memory_by_round(settings: dict[str, Any], scratch: Path) -> dict[int, list[float]]:
    samples: dict[int, list[float]] = defaultdict(list)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(hedgerow.run, settings, out=folder, quiet=True)
        while not running.done():
            done = sum(file.read_bytes().count(b"\n") for file in folder.glob("rounds.jsonl"))
            samples[done].append(sum(map(total_memory, psutil.Process().children())))
            time.sleep(0.3)
        running.result()
    return samples


def crowds(scratch: Path, repeats: int) -> None:
    rows = [
        [f"{clients:,}", f"{contenders.hedgerow(workloads.crowd(clients, 5), scratch).steady:.2f}"]
        for clients in (1_000, 10_000)
    ]
    print_table(["Clients", "Seconds a round"], rows)


def memory(scratch: Path, repeats: int) -> None:
    """These runs are not timed, since measuring their memory slows them down."""
    rng, file = np.random.default_rng(0), scratch / "large.npz"
    images = rng.integers(0, 256, (100_000, 128, 128, 3), np.uint8)
    np.savez(file, train_images=images, train_labels=rng.integers(0, 10, len(images)))
    del images
    large = {"data": str(file), "rounds": 2, "workers": 4, "topology": {"clients": 20, "edges": 4}}
    cases = {
        "10,000 clients under 100 edges": workloads.crowd(10_000, 3).model_dump(),
        "100,000 colour images of 128x128 (4.9 GB), 4 workers": large
        | {"training": {"steps": 2}, "edge": "fedavg"},
    }
    found = {
        name: max(map(max, _memory_by_round(settings, scratch).values()))
        for name, settings in cases.items()
    }
    samples = _memory_by_round(workloads.workload_b(220).model_dump(), scratch)
    for start in (10, 200):
        span = range(start, start + 20)
        found[f"B at round {start}"] = fmean(value for n in span for value in samples.get(n, ()))
    print_table(["Run", "Memory, GB"], [[name, f"{value:.2f}"] for name, value in found.items()])
