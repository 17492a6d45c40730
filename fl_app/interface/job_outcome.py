"""How a child process tells whoever waits for it how it ended: a file in its home."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fl_app.errors import InputError, RunError, explanation


def report_outcome(home: Path, work: Callable[[], Any]) -> None:
    try:
        outcome = {"result": work()}
    except Exception as error:
        outcome = {"error": explanation(error), "is_input": isinstance(error, InputError)}
    (draft := home / "outcome.part").write_text(json.dumps(outcome))
    draft.replace(home / "outcome.json")


def has_ended(home: Path) -> bool:
    return (home / "outcome.json").exists()


def read_outcome(home: Path) -> Any:
    """The work's result, or its error raised again."""
    outcome = json.loads((home / "outcome.json").read_text())
    if "error" in outcome:
        raise (InputError if outcome["is_input"] else RunError)(outcome["error"])
    return outcome["result"]
