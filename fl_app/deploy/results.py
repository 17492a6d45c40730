"""What a site gets back from a run: a folder that `predict` and `export` read."""

import logging
from collections.abc import Mapping
from typing import Any

from clients.tasks.metrics import Metrics
from edge.messages import RoundRequest
from fl_app.config.schema import Config
from fl_app.deploy.local_data import LocalData
from fl_app.experiment.runtime import Runtime
from fl_app.runs.code import keep_model_code
from fl_app.runs.files import csv_text, write_atomically
from fl_app.runs.folder import RunFolder, write_tensors
from fl_app.tiers.recorder import model_notes, with_base

log = logging.getLogger("hedgerow")


def keep_model(
    data: LocalData, runtime: Runtime, run: str, request: RoundRequest
) -> tuple[RunFolder, dict[str, Any]]:
    """Write the final model to the site's result folder. Returns that, and the model's notes."""
    bundle = data.bundle
    folder = RunFolder(bundle.result)
    is_same_run = folder.id_file.exists() and folder.id_file.read_text() == run
    if folder.path.exists() and not is_same_run:
        log.info("The earlier result is now in %s", bundle.set_aside(folder.path))
    folder.path.mkdir(exist_ok=True)
    write_atomically(folder.id_file, run)
    # Store only the settings that this site has checked, so that `predict` and `export` cannot
    # be made to run any other code.
    config = runtime.config
    checked = config.model_dump(include={"seed", "rounds", "topology", "training", "calibrate"})
    checked["data"] = config.data.model_dump(
        exclude={"partition", *(config.data.model_extra or ())}
    )
    checked["data"]["name"] = data.name
    model = config.model if runtime.task.has_data else None
    folder.write_config(Config.model_validate(checked | {"model": model}))
    keep_model_code(folder, folder.config)
    notes = model_notes(runtime.model_parts, request.round, request.settings["bias"])
    write_tensors(folder.model_file, *with_base(runtime.model_parts, request.model, notes))
    folder.write_summary({"status": "completed", "rounds": request.round})
    log.info("The final model is in %s", folder.path)
    return folder, notes


def keep_figures(
    folder: RunFolder, row: Mapping[str, Any], dropped: Mapping[int, str], metrics: Metrics
) -> None:
    write_atomically(folder.clients_file, csv_text([list(row), list(row.values())]))
    write_atomically(folder.path / "dropped.csv", csv_text([("round", "reason"), *dropped.items()]))
    figures = [row[key] for key in metrics.local]
    if None not in figures:
        log.info(
            "On its local test, the final model scores %s, its personal model %s, "
            "and one trained here alone %s",
            *map(metrics.main.text, figures),
        )
