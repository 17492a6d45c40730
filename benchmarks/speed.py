"""Seconds a round and seconds a sweep, for Hedgerow and its peers in turn."""

import json
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import contenders, workloads
from benchmarks.contenders import Timing, under_torchrun
from benchmarks.printing import print_table
from fl_app.config.loading import read_document
from fl_app.config.schema import Config
from fl_app.experiment.threads import cores

Timings = dict[tuple[str, str], list[Timing]]

ROUNDS = 15
ROUNDS_C = 3
ROUNDS_TUTORIAL = 4
ROUNDS_FULL = 40
SWEEP_RUNS = 8


def small_model(scratch: Path, repeats: int) -> None:
    configs = {
        "A": workloads.workload_a(ROUNDS),
        "A, bfloat16": workloads.workload_a(ROUNDS, bf16=True),
        "B": workloads.workload_b(2 * ROUNDS),
    }
    _side_by_side(configs, {"pfl": "pfl_app", "Bare loop": "bare_loop"}, scratch, repeats)


def resnet(scratch: Path, repeats: int) -> None:
    configs = {f"C, batch {n}": workloads.workload_c(ROUNDS_C, n, scratch) for n in (32, 64)}
    _side_by_side(configs, {"Bare loop": "bare_loop"}, scratch, repeats)


def flower(scratch: Path, repeats: int) -> None:
    cases = (
        ("A", "tutorial", workloads.workload_a(ROUNDS_TUTORIAL)),
        ("A", "careful", workloads.workload_a(ROUNDS)),
        ("B", "careful", workloads.workload_b(ROUNDS)),
    )
    timings: Timings = defaultdict(list)
    for name, app, config in cases:
        folder = workloads.export(config, scratch / f"{name}-{app}")
        timings[name, f"Flower, {app}"] = [
            contenders.flower_app(app, folder) for _ in range(repeats)
        ]
    _tabulate(timings)


def audit(scratch: Path, repeats: int) -> None:
    timings: Timings = defaultdict(list)
    defended = read_document("defended").settings
    defences: dict[str, dict[str, Any]] = {
        "`fedavg`": {},
        "`accuracy-filter`": {"edge": "accuracy-filter"},
        "`class-audit`": {"edge": "class-audit"},
        "`class-audit` at both tiers": {"edge": "class-audit", "server": "class-audit"},
        "All of `defended`": {key: defended[key] for key in ("edge", "server", "weight_averaging")},
    }
    for name in list(defences) * repeats:
        config = workloads.workload_a(ROUNDS, **defences[name])
        timings["A", name].append(contenders.hedgerow(config, scratch))
    _tabulate(timings)


def sweep(scratch: Path, repeats: int) -> None:
    """Times whole commands. pfl gets one run for each core, so its cores never wait for others."""
    config, seeds = workloads.workload_a(ROUNDS_FULL, bf16=True), list(range(SWEEP_RUNS))
    settings = config.model_dump(mode="json") | {"sweep": {"grid": {"seed": seeds}}}
    (file := scratch / "sweep.yaml").write_text(json.dumps(settings))
    ours = contenders.cli("sweep", file, "--out", scratch / "sweep")
    folders = [
        workloads.export(config.model_copy(update={"seed": n}), scratch / str(n)) for n in seeds
    ]
    groups = [folders[n :: cores()] for n in range(min(cores(), len(folders)))]
    began = time.perf_counter()
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(lambda group: under_torchrun("pfl_app", group, 1), groups))
    rows = [["Hedgerow", f"{ours:.0f}"], ["pfl", f"{time.perf_counter() - began:.0f}"]]
    print_table(["Contender", f"Seconds for {SWEEP_RUNS} runs of A in bfloat16"], rows)


def _side_by_side(
    configs: dict[str, Config], peers: dict[str, str], scratch: Path, repeats: int
) -> None:
    folders = [workloads.export(config, scratch / name) for name, config in configs.items()]
    timings: Timings = defaultdict(list)
    for _ in range(repeats):
        for name, config in configs.items():
            timings[name, "Hedgerow"].append(contenders.hedgerow(config, scratch))
        for peer, module in peers.items():
            for name, timing in zip(configs, under_torchrun(module, folders), strict=True):
                timings[name, peer].append(timing)
    _tabulate(timings)


def _tabulate(timings: Timings) -> None:
    each = {key: [timing.steady for timing in found] for key, found in timings.items()}
    print_table(
        ["Workload", "Contender", "Seconds a round", "Each repeat", "Last accuracy, %"],
        [
            [
                *key,
                f"{median(each[key]):.2f}",
                ", ".join(f"{seconds:.2f}" for seconds in each[key]),
                f"{100 * timings[key][-1].accuracy:.1f}",
            ]
            for key in sorted(timings, key=lambda key: key[0])
        ],
    )
