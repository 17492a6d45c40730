"""How a child process or a thread tells whoever waits for it how it ended: a file in its home."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from uuid import uuid4

from fl_app.errors import InputError, RunError, explanation


def report_outcome(home: Path, work: Callable[[], Any]) -> None:
    """Do the work. Of several that share a home, the first to end decides."""
    try:
        outcome = {"result": work()}
    except Exception as error:
        outcome = {"error": explanation(error), "is_input": isinstance(error, InputError)}
    if not has_ended(home):
        (draft := home / uuid4().hex).write_text(json.dumps(outcome))
        draft.replace(home / "outcome.json")


def has_ended(home: Path) -> bool:
    return (home / "outcome.json").exists()


def read_outcome(home: Path) -> Any:
    """The work's result, or its error raised again."""
    outcome = json.loads((home / "outcome.json").read_text())
    if "error" in outcome:
        raise (InputError if outcome["is_input"] else RunError)(outcome["error"])
    return outcome["result"]
