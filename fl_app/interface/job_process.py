"""The child process of a run, a resume or a sweep. Usage: python -m ... HOME"""

import gc
import json
import logging
import os
import sys
from pathlib import Path

from clients.memory import is_out_of_memory
from clients.progress import displayed_by
from fl_app.config.overrides import parse_assignments
from fl_app.errors import InputError, RunError, explanation
from fl_app.interface.commands import Commands
from fl_app.interface.job_outcome import report_outcome
from fl_app.interface.progress import display_on
from fl_app.interface.terminal import terminal
from fl_app.simulation.engine import Engine


def do_job(home: Path) -> list[str]:
    job = json.loads((home / "job.json").read_text())
    os.chdir(job["folder"])
    logging.getLogger("flwr").setLevel(logging.ERROR)
    output = (home / "console.log").open("a", encoding="utf-8", errors="backslashreplace")
    console, arguments = terminal(file=output, **job["screen"]), job["arguments"]
    if isinstance(arguments.get("overrides"), list):  # as typed after --set
        arguments["overrides"] = parse_assignments(arguments["overrides"])
    commands = Commands(Engine(home, job["ray_address"]), console)
    try:
        with displayed_by(display_on(console)):
            return [str(folder.path) for folder in getattr(commands, job["command"])(**arguments)]
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RunError) or not is_out_of_memory(error):
            raise
        raise InputError(explanation(error)) from error


if __name__ == "__main__":
    gc.set_threshold(50_000)  # by default, garbage collection takes a fifth of import time
    home = Path(sys.argv[1])
    report_outcome(home, lambda: do_job(home))
    os._exit(0)  # the guardian ends Ray, which would take seconds to end itself
