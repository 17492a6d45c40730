"""One edge's round in this process, without Ray, on a GPU wherever PyTorch sees one."""

import time
from pathlib import Path

from flwr.app import ConfigRecord, RecordDict

from benchmarks.printing import print_table
from clients.training.devices import choose_device
from fl_app.config.loading import load_config, read_document
from fl_app.federation import federate
from fl_app.simulation.worker import Worker, World
from strategies.arrays import pack


def _seconds(preset: str, overrides: dict[str, bool], repeats: int) -> float:
    config = load_config(read_document(preset), overrides)
    federation = federate(config)
    classes, scoring = len(federation.source.classes), federation.splits.scoring
    worker = Worker(World(config, federation.layout, classes, scoring, list(federation.shares)))
    brief = ConfigRecord({"round": 1, "edge": 0, "state": b""})
    task = RecordDict({"arrays": pack(worker.site.trainer.initial_weights), "task": brief})
    laps = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        worker.work(task)  # which ends by copying weights to the host, and so waits for a GPU
        laps.append(time.perf_counter() - began)
    return min(laps[1:])


def measure(scratch: Path, repeats: int) -> None:
    device = choose_device("auto").type
    cases = [("label-flip-cpu", {}), ("label-flip-cpu", {"training.stacked": False})]
    if device != "cpu":
        cases += [("label-flip", {}), ("label-flip", {"training.bf16": True})]
    rows = [
        [
            preset,
            ", ".join(f"{k}={v}" for k, v in overrides.items()),
            f"{_seconds(preset, overrides, repeats):.2f}",
        ]
        for preset, overrides in cases
    ]
    print_table(["Preset", "With", f"Seconds for one edge's round on {device}"], rows)
