"""The commands as Python functions. Flower runs in child processes, so they work in a notebook."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from clients.data.options import ReadOptions
from clients.tables.frames import copies_folder, stored_frame
from fl_app.config.loading import Source, read_document, sweep_points
from fl_app.config.options import validate
from fl_app.config.overrides import apply, spell_out
from fl_app.config.schema import Data
from fl_app.errors import InputError, blaming
from fl_app.experiment.sources import read_options
from fl_app.interface.job import run_job
from fl_app.interface.terminal import terminal
from fl_app.report.page import write_report
from fl_app.report.study import Run, Study, find_runs
from fl_app.runs.folder import RunFolder

Location = str | os.PathLike[str]


class Results:
    """Several runs, as tables."""

    def __init__(self, folders: Sequence[RunFolder]) -> None:
        self._study = Study(folders)
        self.runs: list[Run] = self._study.runs

    @property
    def table(self) -> pd.DataFrame:
        """The report's table: one row for each condition and method. Accuracies are fractions."""
        return self._study.table

    @property
    def rounds(self) -> pd.DataFrame:
        """Every run's rounds, with its condition, method and seed."""
        return self._stacked("rounds")

    @property
    def clients(self) -> pd.DataFrame:
        """Every run's clients, likewise."""
        return self._stacked("clients")

    def _stacked(self, table: str) -> pd.DataFrame:
        return pd.concat(
            [
                getattr(run, table).assign(condition=cell.condition, method=cell.method, seed=seed)
                for cell in self._study.cells
                for seed, run in cell.runs.items()
            ],
            ignore_index=True,
        )


def run(
    config: Source | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: Location | None = None,
    ray_address: str | None = None,
    quiet: bool = False,
) -> Run:
    """Run a preset, a YAML file, a dictionary or the defaults. `overrides` has dotted keys."""
    return Run(
        *_launch("run", ray_address, quiet, source=config, overrides=overrides or {}, out=out)
    )


def resume(
    folder: Location,
    *,
    rounds: int | None = None,
    ray_address: str | None = None,
    quiet: bool = False,
) -> Run:
    """`rounds` is a new total, which also extends a finished run."""
    return Run(*_launch("resume", ray_address, quiet, path=folder, rounds=rounds))


def sweep(
    config: Source,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: Location | None = None,
    ray_address: str | None = None,
    quiet: bool = False,
) -> Results:
    return Results(
        _launch("sweep", ray_address, quiet, source=config, overrides=overrides or {}, out=out)
    )


def _launch(
    command: str, ray_address: str | None, quiet: bool, **arguments: Any
) -> list[RunFolder]:
    frames: dict[str, pd.DataFrame] = {}

    def plain(value: Any) -> Any:
        if not isinstance(value, pd.DataFrame):
            return _plain(value)
        name = f"/{id(value)}/dataframe.parquet"
        frames[name] = value
        return name

    # A DataFrame reaches the child as a file, which must not hold the columns in data.drop. So it
    # has a placeholder for a path until the settings have been read.
    text = json.dumps(arguments, default=plain)
    console, files = terminal(quiet=quiet), []
    earlier_copies = set(copies_folder().glob("*"))
    try:
        for name, frame in frames.items():
            with blaming():
                files.append(stored_frame(frame, _options_of_runs(command, json.loads(text))))
            text = text.replace(json.dumps(name), json.dumps(str(files[-1])))
        return list(map(RunFolder, run_job(command, json.loads(text), ray_address, console)))
    except InputError as error:
        for file in files:
            error.args = (str(error).replace(str(file), "the DataFrame"),)
        for folder in {file.parent for file in files} - earlier_copies:  # which no run needs
            shutil.rmtree(folder)
        files.clear()
        raise
    finally:
        for file in files:
            console.print(f"A copy of the DataFrame stays in {file.parent}, for resume to read.")


def _options_of_runs(command: str, arguments: dict[str, Any]) -> list[ReadOptions]:
    """How each run of this command will read its data."""
    document, overrides = read_document(arguments["source"]), arguments["overrides"]
    if command == "sweep":
        runs = [settings for _, settings in sweep_points(document, overrides)]
    else:
        runs = [apply(document.settings, spell_out("", overrides, Path.cwd()))]
    return [read_options(validate(Data, settings.get("data") or {})) for settings in runs]


def _plain(value: Any) -> Any:
    """A value that JSON cannot hold, as one that it can."""
    if isinstance(value, os.PathLike):
        return str(Path(value).expanduser().absolute())
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range | set):
        return list(value)
    if not hasattr(value, "tolist"):
        raise InputError(f"a config cannot hold {value!r:.80}. Name code as file.py:name")
    return value.tolist()


def load(*folders: Location) -> Results:
    """Read the folders of runs and of sweeps."""
    return Results(find_runs([Path(folder) for folder in folders]))


def report(*folders: Location, out: Location | None = None, quiet: bool = True) -> Path:
    """Write the page: by default into the folder or, for several, the working directory."""
    paths = [Path(folder).expanduser() for folder in folders]
    home = paths[0] if len(paths) == 1 else Path()
    page = Path(out or home / "report.html").expanduser()
    if page.is_dir() or page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out: {page} must be the name of an .html file")
    return write_report(find_runs(paths), page.absolute(), terminal(quiet=quiet))
