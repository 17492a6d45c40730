"""The ServerApp of a simulation: the runs that `hedgerow` queued, or one for a bare `flwr run`."""

import shlex
from functools import partial
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fl_app.config.loading import load_config, read_document
from fl_app.config.overrides import parse_assignments
from fl_app.errors import RunError, explanation
from fl_app.interface.progress import terminal
from fl_app.runs.files import read_json, write_json
from fl_app.runs.folder import RunFolder, fresh_path, lock
from fl_app.runs.summary import summarise
from fl_app.simulation.dispatch import Dispatcher, WorkerLostError
from fl_app.simulation.experiment import simulate

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    settings = {key: str(value) for key, value in context.run_config.items()}
    if "queue" in settings:
        _work_through(Path(settings["queue"]), grid)
    else:
        _run_for_flower(settings["config"], shlex.split(settings["set"]), settings["out"], grid)


def _work_through(queue: Path, grid: Grid) -> None:
    """Leave each run's outcome beside the queue, for a launcher that may have no other news."""
    for position, path in enumerate(read_json(queue)):
        outcome: dict[str, str | None]
        try:
            outcome = {"error": _attempt(RunFolder(Path(path)), grid)}
        except WorkerLostError as error:
            write_json(queue.with_name(f"outcome-{position}.json"), {"lost": str(error)})
            return
        write_json(queue.with_name(f"outcome-{position}.json"), outcome)


def _attempt(folder: RunFolder, grid: Grid) -> str | None:
    """Return why the run failed, if it did."""
    try:
        with lock(folder.path):
            simulate(folder, partial(Dispatcher, grid))
    except WorkerLostError:
        raise
    except Exception as error:
        return explanation(error)
    return None


def _run_for_flower(source: str, assignments: list[str], out: str, grid: Grid) -> None:
    from fl_app.report.page import write_report
    from fl_app.simulation.preflight import preflight

    overrides = parse_assignments(assignments)
    # The quick start's attack is for its digits alone.
    is_own = any(key in ("data", "data.name", "client", "client.name") for key in overrides)
    document = read_document(source or (None if is_own else "quickstart"))
    config = load_config(document, overrides)
    overview = preflight(config).overview
    folder = RunFolder.create(Path(out) if out else fresh_path(document.name), config)
    print(*overview.lines(), f"Writing to {folder.path}", sep="\n")
    if error := _attempt(folder, grid):
        summarise(folder, "failed", error)
        raise RunError(error)
    write_report([folder], folder.path / "report.html", terminal())
