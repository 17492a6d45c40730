"""How a participant's threads and its ServerApp reach the supervisor: two files in its home."""

import logging
from collections.abc import Callable
from pathlib import Path

from fl_app.errors import InputError, RunError, explanation
from fl_app.runs.files import read_json, write_json


def log_to(home: Path) -> Path:
    log = logging.getLogger("hedgerow")
    log.addHandler(logging.FileHandler(file := home / "events.log", encoding="utf-8"))
    log.setLevel(logging.INFO)
    return file


def report_outcome(home: Path, work: Callable[[], None]) -> None:
    """Do the work. Its end, good or bad, is the participant's."""
    try:
        work()
        outcome = {}
    except Exception as error:
        outcome = {"error": explanation(error), "is_input": isinstance(error, InputError)}
    if not (file := home / "outcome.json").exists():
        write_json(file, outcome)


def has_ended(home: Path) -> bool:
    return (home / "outcome.json").exists()


def raise_any_error(home: Path) -> None:
    if outcome := read_json(home / "outcome.json"):
        raise (InputError if outcome["is_input"] else RunError)(outcome["error"])
