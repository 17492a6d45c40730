"""The ServerApp for a bare `flwr run`. The `hedgerow` command needs no SuperLink."""

import os
import shlex
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fl_app.config.loading import read_document
from fl_app.config.overrides import parse_assignments
from fl_app.errors import RunError
from fl_app.experiment.configs import load_config
from fl_app.interface.progress import Watcher
from fl_app.interface.terminal import terminal
from fl_app.report.page import write_report
from fl_app.runs.folder import RunFolder, fresh_path
from fl_app.simulation.dispatch import GridWorkers
from fl_app.simulation.preflight import preflight
from fl_app.simulation.schedule import PlannedRun, run_to_end

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    settings = {key: str(value) for key, value in context.run_config.items()}
    overrides = parse_assignments(shlex.split(settings["set"]))
    # With no config this runs the quick start, whose attack is meant for its own digits alone.
    has_own_data = any(key in ("data", "data.name", "client", "client.name") for key in overrides)
    document = read_document(settings["config"] or (None if has_own_data else "quickstart"))
    config, console = load_config(document, overrides), terminal()
    plan = preflight(config)
    folder = RunFolder.create(Path(settings["out"] or fresh_path(document.name)), config)
    console.print("\n".join([*plan.overview.lines(), f"Writing to {folder.path}"]))
    workers = GridWorkers(grid, plan.needs.workers, is_cluster="RAY_ADDRESS" in os.environ)
    with Watcher(console, [folder]) as watcher:
        if error := run_to_end(PlannedRun(folder, plan), workers, watcher):
            raise RunError(error)
    write_report([folder], folder.path / "report.html", console)
