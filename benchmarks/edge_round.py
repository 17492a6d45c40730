"""One edge's round in this process, without Ray, on a GPU wherever PyTorch sees one."""

import time
from pathlib import Path

from benchmarks.printing import print_table
from clients.training.devices import choose_device
from edge.messages import Envelope, RoundRequest
from fl_app.config.loading import load_config, read_document
from fl_app.experiment.data import federate
from fl_app.experiment.network import Base
from fl_app.simulation.worker import Worker, WorkerSetup


def _seconds(preset: str, overrides: dict[str, bool], repeats: int) -> float:
    config = load_config(read_document(preset), overrides)
    federation = federate(config)
    worker = Worker(
        WorkerSetup(
            config=config,
            code={},
            gpus="",
            layout=federation.layout,
            task=federation.task,
            base=Base(),
            scoring=federation.splits.scoring,
            shares=list(federation.shares),
        )
    )
    model = worker.runtime.trainer.initial_weights
    task = Envelope(requests=[RoundRequest(round=1, step=1, nodes=[0], model=model)])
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
