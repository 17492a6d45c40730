"""Brings a list of runs to their ends on one engine: several at once, and past a dead worker."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Protocol

from fl_app.errors import explanation
from fl_app.runs.folder import RunFolder
from fl_app.runs.progress import Observer
from fl_app.runs.summary import conclude
from fl_app.simulation.dispatch import WorkerLostError
from fl_app.simulation.engine import Engine
from fl_app.simulation.preflight import Plan
from fl_app.simulation.resources import Needs, pooled
from fl_app.simulation.run import Workers, simulate

MAX_RESTARTS, _MOST_RUNS_AT_ONCE = 3, 8


class PlannedRun(NamedTuple):
    folder: RunFolder
    plan: Plan


class ScheduleObserver(Observer, Protocol):
    """Hears of each round, and also of restarts and of each run's end."""

    def say(self, text: str) -> None: ...

    def finished(self, folder: RunFolder, error: str | None) -> None: ...


def complete(
    runs: Sequence[PlannedRun], engine: Engine, observer: ScheduleObserver
) -> dict[Path, str]:
    """Returns the error of each run that failed, by its folder."""
    errors: dict[Path, str] = {}
    queue, deaths = list(runs), Counter[Path]()
    has_named_workers = any(folder.config.workers != "auto" for folder, _ in runs)

    def finish(run: PlannedRun, error: str | None) -> None:
        if error:
            errors[run.folder.path] = error
        queue.remove(run)
        observer.finished(run.folder, error)

    def attempt(workers: Workers, lost: list[tuple[PlannedRun, str]], run: PlannedRun) -> None:
        try:
            if not lost:  # once a worker has died, the other runs wait for the new engine
                finish(run, run_to_end(run, workers, observer))
        except WorkerLostError as error:
            lost.append((run, str(error)))

    while queue:
        lost: list[tuple[PlannedRun, str]] = []
        needs = pooled([run.plan.needs for run in queue], has_named_workers)
        workers = engine.workers(needs)
        # After a death one run goes at a time, so that the next death has one suspect.
        at_once = 1 if deaths else _runs_at_once(needs, workers.count)
        # The thread count is the process's, so only runs that agree on it go together.
        for _, alike in groupby(sorted(queue, key=_threads), key=_threads):
            with ThreadPoolExecutor(at_once) as pool:
                list(pool.map(partial(attempt, workers, lost), alike))
        for run, reason in lost:
            deaths[run.folder.path] += 1
            if deaths[run.folder.path] > MAX_RESTARTS:
                error = f"a worker died after each of {MAX_RESTARTS} restarts: {reason}"
                conclude(run.folder, "failed", error)
                finish(run, error)
        if lost:
            observer.say("A worker died. Restarting from the checkpoint.")
            engine.stop()
    return errors


def run_to_end(run: PlannedRun, workers: Workers, observer: Observer) -> str | None:
    """Returns why the run failed, if it did."""
    folder, plan = run
    with folder.locked():
        try:
            folder.write_summary(folder.summary() | {"status": "running"})
            simulate(folder, plan.federation(), plan.data_overview, workers, observer)
        except WorkerLostError:
            raise
        except Exception as error:
            conclude(folder, "failed", explanation(error))
            return explanation(error)
    return None


def _runs_at_once(needs: Needs, workers: int) -> int:
    """Workers idle while a run's server works, so several runs share them if memory allows."""
    return max(1, min(_MOST_RUNS_AT_ONCE, workers, needs.affordable // workers))


def _threads(run: PlannedRun) -> int:
    return run.plan.needs.threads
