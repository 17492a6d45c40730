"""What the user sees while runs are under way."""

import threading
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, track

from clients.progress import Display
from fl_app.runs.folder import RunFolder
from fl_app.runs.progress import LOCAL_TESTS, main_figures, round_line

_SLOW_SECONDS = 1
"""Work that ends sooner shows no progress."""
_QUIET_SECONDS = 15
"""Between two lines of progress, where there is no terminal."""


def display_on(console: Console) -> Display:
    """For work that proves slow: a bar on a terminal, and elsewhere a line every few seconds."""

    def display(items: Iterable[Any], total: int, description: str) -> Iterator[Any]:
        remaining, due = iter(items), time.monotonic() + _SLOW_SECONDS
        has_spoken = False
        for done, item in enumerate(remaining):
            if time.monotonic() > due and console.is_terminal:
                rest = chain([item], remaining)
                yield from track(rest, description, total, done, console=console, transient=True)
                return
            if time.monotonic() > due:
                console.print(f"{description}: {done / total:.0%}")
                due, has_spoken = time.monotonic() + _QUIET_SECONDS, True
            yield item
        if has_spoken:
            console.print(f"{description}: done")

    return display


class Watcher:
    """A bar on a terminal. Elsewhere a line for each round of a run, or each run of a sweep."""

    def __init__(self, console: Console, folders: list[RunFolder]) -> None:
        self.console, self.runs, self.done = console, len(folders), 0
        self.rounds_left = sum(
            folder.config.rounds - folder.completed_rounds() for folder in folders
        )
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        self.bar = Progress(
            *columns,
            console=console,
            transient=True,
            disable=not console.is_terminal,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self.task = self.bar.add_task("starting the workers", total=self.rounds_left)
        self._times: list[float] = []
        self._last_said, self._lock = time.monotonic(), threading.Lock()

    def __enter__(self) -> "Watcher":
        self.bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.bar.live.stop()

    def say(self, text: str) -> None:
        self._last_said = time.monotonic()
        self.console.print(text)

    def show_round(self, folder: RunFolder, record: dict[str, Any], dropped: list[str]) -> None:
        with self._lock:
            self.rounds_left -= 1
            times = self._times = [*self._times[-50:], time.monotonic()]
        line = round_line(record, folder.config, dropped)
        if len(times) > 1:  # the first round pays for the start, and says nothing of the pace
            seconds_a_round = (times[-1] - times[0]) / (len(times) - 1)
            line += f"  {_clock(self.rounds_left * seconds_a_round)} left"
        if self.runs > 1:
            line = f"{self.done}/{self.runs} runs done  {line}"
        is_due = self.runs == 1 or time.monotonic() > self._last_said + _QUIET_SECONDS
        if is_due and not self.console.is_terminal:
            self.say(line)
        if "note" in record and self.runs == 1:
            self.say(f"Round {record['round']}: {record['note']}")
        self.bar.update(self.task, advance=1, description=line)

    def show_local_tests(self) -> None:
        if self.runs == 1 and not self.console.is_terminal:
            self.say(LOCAL_TESTS)
        self.bar.update(self.task, description=LOCAL_TESTS)

    def finished(self, folder: RunFolder, error: str | None) -> None:
        with self._lock:
            self.done += 1
            if self.runs == 1:
                return
            which = f"run {self.done}/{self.runs}  {folder.path.name}"
            if error:
                self.say(f"{which}  failed: {error}")
                return
            summary = folder.summary()
            self.say(f"{which}  {main_figures(summary, folder.config)}")
            for warning in summary["warnings"]:
                self.say(f"  Warning: {warning}")


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
