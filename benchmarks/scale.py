"""Time and memory with many clients, and memory over many rounds."""

import contextlib
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import psutil

from benchmarks import contenders, workloads
from benchmarks.printing import at_most, print_table, print_targets
from fl_app.config.schema import Config
from fl_app.interface.progress import Watcher
from fl_app.runs.folder import RunFolder


def total_memory(process: psutil.Process) -> float:
    """Gigabytes of proportional set size, which counts a shared page once, over a process tree."""
    total = 0
    for member in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += member.memory_full_info().pss
    return total / 1e9


def _memory_by_round(config: Config, scratch: Path) -> dict[int, list[float]]:
    samples: dict[int, list[float]] = defaultdict(list)

    class Meter(Watcher):
        def look(self, folder: RunFolder) -> None:
            samples[folder.completed_rounds()].append(total_memory(psutil.Process()))
            time.sleep(0.3)

    contenders.hedgerow([config], scratch, Meter)
    return samples


def crowds(scratch: Path, repeats: int) -> None:
    configs = [workloads.crowd(clients, rounds) for clients, rounds in ((1_000, 9), (10_000, 4))]
    small, large = (timing.steady for timing in contenders.hedgerow(configs, scratch))
    print_table(
        ["Clients", "Seconds a round"], [["1,000", f"{small:.2f}"], ["10,000", f"{large:.2f}"]]
    )
    print_targets([at_most("10,000 clients against 1,000", large / small, 12, " times its time")])


def memory(scratch: Path, repeats: int) -> None:
    """Runs of their own, since reading memory takes time."""
    peak = max(map(max, _memory_by_round(workloads.crowd(10_000, 3), scratch).values()))
    samples = _memory_by_round(workloads.workload_b(210), scratch)
    early, late = (
        fmean(value for number in range(start, start + 10) for value in samples.get(number, ()))
        for start in (10, 200)
    )
    print_targets(
        [
            at_most("Memory with 10,000 clients under 100 edges", peak, 4, " GB"),
            at_most("Growth of memory on B, round 10 to 200", 100 * (late / early - 1), 5, "%"),
        ]
    )
