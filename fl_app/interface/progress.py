"""What the user sees while runs are under way."""

import math
import time
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.progress import track as rich_track

from clients.models.features import Track
from fl_app.runs.folder import RunFolder

_QUIET_SECONDS = 15


def terminal(*, stderr: bool = False, quiet: bool = False) -> Console:
    """Prints names and paths as they are, with no markup read into them."""
    return Console(
        stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True
    )


def tracker(console: Console) -> Track:
    """A bar on a terminal. Elsewhere a line at the start, and one every few seconds."""

    def track(items: Sequence[Any], description: str) -> Iterator[Any]:
        if console.is_terminal:
            yield from rich_track(items, description, console=console, transient=True)
            return
        shown = -math.inf
        for done, item in enumerate(items):
            if time.monotonic() > shown + _QUIET_SECONDS:
                console.print(f"{description}: {done / len(items):.0%}")
                shown = time.monotonic()
            yield item

    return track


class Watcher:
    """A bar on a terminal. Elsewhere a line for each round of a run, or each run of a sweep."""

    def __init__(self, console: Console, folders: list[RunFolder]) -> None:
        self.console, self.runs, self.done = console, len(folders), 0
        self.shown = {folder.path: folder.completed_rounds() for folder in folders}
        self.left = sum(folder.config.rounds for folder in folders) - sum(self.shown.values())
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        self.bar = Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        )
        self.task = self.bar.add_task("starting Flower", total=self.left)

    def __enter__(self) -> "Watcher":
        self.bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.bar.live.stop()

    def say(self, text: str) -> None:
        self.console.print(text)

    def look(self, folder: RunFolder) -> None:
        if folder.completed_rounds() == self.shown[folder.path]:
            return
        rounds = folder.rounds()
        pace = median(record["seconds"] for record in rounds[-9:])
        for record in rounds[self.shown[folder.path] :]:
            self.left -= 1
            line = f"{round_line(record, folder.config.rounds)}  {_clock(self.left * pace)} left"
            if self.runs > 1:
                line = f"run {self.done + 1}/{self.runs}  {line}"
            elif not self.console.is_terminal:
                self.say(line)
            if "note" in record and self.runs == 1:
                self.say(f"Round {record['round']}: {record['note']}")
            self.bar.update(self.task, advance=1, description=line)
        self.shown[folder.path] = len(rounds)

    def finished(self, folder: RunFolder, error: str | None) -> None:
        self.done += 1
        if self.runs > 1:
            result = f"failed: {error}" if error else _standing(folder.summary())
            self.say(f"run {self.done}/{self.runs}  {folder.path.name}  {result}")
            for warning in [] if error else folder.summary()["warnings"]:
                self.say(f"  Warning: {warning}")


def round_line(record: dict[str, Any], rounds: int) -> str:
    return (
        f"round {record['round']}/{rounds}  {_standing(record)}  "
        f"dropped {record['dropped']} of {record['clients']} clients"
    )


def _standing(figures: dict[str, Any]) -> str:
    if figures["accuracy"] is not None:
        return f"accuracy {figures['accuracy']:.1%}"
    shown = [key for key in figures if key == "train_loss" or key.startswith("eval_")]
    return "  ".join(f"{key} {figures[key]:.4g}" for key in shown[:3] if figures[key] is not None)


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
