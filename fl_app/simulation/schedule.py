"""Brings a list of runs to their ends on one engine: several at once, and past a dead worker."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Protocol

from fl_app.errors import explanation
from fl_app.runs.folder import RunFolder
from fl_app.runs.progress import Observer
from fl_app.runs.summary import conclude
from fl_app.simulation.dispatch import WorkerLostError
from fl_app.simulation.engine import Engine
from fl_app.simulation.resources import Needs, pooled
from fl_app.simulation.run import Workers, simulate

MAX_RESTARTS, _MOST_RUNS_AT_ONCE = 3, 8

Run = tuple[RunFolder, Needs]


class ScheduleObserver(Observer, Protocol):
    """Hears of each round, and also of restarts and of each run's end."""

    def say(self, text: str) -> None: ...

    def finished(self, folder: RunFolder, error: str | None) -> None: ...


def complete(runs: Sequence[Run], engine: Engine, observer: ScheduleObserver) -> dict[Path, str]:
    """Returns the errors of those that failed."""
    errors: dict[Path, str] = {}
    queue, losses = list(runs), Counter[Path]()
    is_fixed = any(folder.config.workers != "auto" for folder, _ in runs)

    def finish(run: Run, error: str | None) -> None:
        if error:
            errors[run[0].path] = error
        queue.remove(run)
        observer.finished(run[0], error)

    def attempt(workers: Workers, lost: list[tuple[Run, str]], run: Run) -> None:
        try:
            if not lost:
                finish(run, run_to_end(run[0], workers, observer))
        except WorkerLostError as error:
            lost.append((run, str(error)))

    while queue:
        lost: list[tuple[Run, str]] = []
        needs = pooled([need for _, need in queue], is_fixed)
        workers = engine.workers(needs)
        # After a death one run goes at a time, so that the next death has one suspect.
        at_once = 1 if losses else _runs_at_once(needs, workers.count)
        # The thread count is the process's, so only runs that agree on it go together.
        for _, alike in groupby(sorted(queue, key=_threads), key=_threads):
            with ThreadPoolExecutor(at_once) as pool:
                list(pool.map(partial(attempt, workers, lost), alike))
        for run, reason in lost:
            losses[run[0].path] += 1
            if losses[run[0].path] > MAX_RESTARTS:
                error = f"a worker died after each of {MAX_RESTARTS} restarts: {reason}"
                conclude(run[0], "failed", error)
                finish(run, error)
        if lost:
            observer.say("A worker died. Restarting from the checkpoint.")
            engine.stop()
    return errors


def run_to_end(folder: RunFolder, workers: Workers, observer: Observer) -> str | None:
    """Returns why the run failed, if it did."""
    with folder.locked():
        try:
            folder.write_summary(folder.summary() | {"status": "running"})
            simulate(folder, workers, observer)
        except WorkerLostError:
            raise
        except Exception as error:
            conclude(folder, "failed", explanation(error))
            return explanation(error)
    return None


def _runs_at_once(needs: Needs, workers: int) -> int:
    """Enough to keep the workers busy while a run's server is, if memory is not what limits."""
    return max(1, min(_MOST_RUNS_AT_ONCE, workers, needs.affordable // workers))


def _threads(run: Run) -> int:
    return run[1].threads
