"""Seconds a round, for Hedgerow and its peers in turn."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from benchmarks import contenders, workloads
from benchmarks.contenders import Timing
from benchmarks.printing import at_least, at_most, print_table, print_targets

Timings = dict[tuple[str, str], list[Timing]]

ROUNDS_A, ROUNDS_B, ROUNDS_C, ROUNDS_TUTORIAL, ROUNDS_AUDIT = 8, 15, 2, 4, 15
_TIMES = " times its time"


def small_model(scratch: Path, repeats: int) -> None:
    a, b = workloads.workload_a(ROUNDS_A), workloads.workload_b(ROUNDS_B)
    tasks = {"A": workloads.export(a, scratch / "A"), "B": workloads.export(b, scratch / "B")}
    brief = workloads.export(workloads.workload_a(ROUNDS_TUTORIAL), scratch / "brief")
    filtered = "Hedgerow, accuracy-filter"
    ours = {
        ("A", filtered): workloads.workload_a(ROUNDS_A, "accuracy-filter"),
        ("A", "Hedgerow"): a,
        ("B", "Hedgerow"): b,
    }
    timings: Timings = defaultdict(list)
    for _ in range(repeats):
        found = dict(zip(ours, contenders.hedgerow(list(ours.values()), scratch), strict=True))
        pfl = contenders.process_a_core("pfl_app", list(tasks.values()), contenders.PFL)
        bare = contenders.process_a_core("bare_loop", list(tasks.values()))
        for position, (name, task) in enumerate(tasks.items()):
            found[name, "pfl"], found[name, "Bare loop"] = pfl[position], bare[position]
            found[name, "Flower, careful"] = contenders.flower_app("careful", task)
        found["A", "Flower, tutorial"] = contenders.flower_app("tutorial", brief)
        for key, timing in found.items():
            timings[key].append(timing)
    seconds = _tabulate(timings)

    def ratio(workload: str, slower: str) -> float:
        return seconds[workload, slower] / seconds[workload, "Hedgerow"]

    print_targets(
        [
            at_least("A against the tutorial's Flower app", ratio("A", "Flower, tutorial"), 8),
            at_least("A against the careful Flower app", ratio("A", "Flower, careful"), 2.5),
            at_least("B against the careful Flower app", ratio("B", "Flower, careful"), 4),
            at_least("A against pfl", ratio("A", "pfl"), 1.3),
            at_least("B against pfl", ratio("B", "pfl"), 1.3),
            at_most("`accuracy-filter` against `fedavg` on A", ratio("A", filtered), 1.4, _TIMES),
        ]
    )


def audit(scratch: Path, repeats: int) -> None:
    edges = ["accuracy-filter", "class-audit"] * repeats
    configs = [workloads.workload_a(ROUNDS_AUDIT, edge) for edge in edges]
    found = contenders.hedgerow(configs, scratch)
    timings: Timings = defaultdict(list)
    for edge, timing in zip(edges, found, strict=True):
        timings["A", edge].append(timing)
    filtered, audited = _tabulate(timings).values()
    name = "`class-audit` against `accuracy-filter` on A"
    print_targets([at_most(name, audited / filtered, 1.15, _TIMES)])


def resnet(scratch: Path, repeats: int) -> None:
    config = workloads.workload_c(ROUNDS_C, scratch)
    task = workloads.export(config, scratch / "C")
    timings: Timings = defaultdict(list)
    for _ in range(repeats):
        timings["C", "Hedgerow"] += contenders.hedgerow([config], scratch)
        timings["C", "Bare loop"] += contenders.process_a_core("bare_loop", [task])
    ours, bare = _tabulate(timings).values()
    print_targets([at_most("C against the bare loop", ours / bare, 1.1, _TIMES)])


def _tabulate(timings: Timings) -> dict[tuple[str, str], float]:
    each = {key: [timing.steady for timing in found] for key, found in timings.items()}
    print_table(
        ["Workload", "Contender", "Seconds a round", "Each repeat", "Last accuracy, %"],
        [
            [
                *key,
                f"{fmean(each[key]):.2f}",
                ", ".join(f"{seconds:.2f}" for seconds in each[key]),
                ", ".join(f"{100 * timing.accuracy:.1f}" for timing in timings[key]),
            ]
            for key in sorted(timings, key=lambda key: key[0])
        ],
    )
    return {key: fmean(found) for key, found in each.items()}
