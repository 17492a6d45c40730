"""Run, resume and sweep. They execute in the child process that `job.run_job` starts."""

import os
import threading
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from clients.tables.spec import TableSpec
from fl_app.config.loading import Source, read_document
from fl_app.config.schema import Config
from fl_app.errors import InputError, RunError
from fl_app.experiment.configs import load_config, load_sweep, resolve
from fl_app.experiment.run_name import run_name
from fl_app.interface.progress import Watcher
from fl_app.runs.files import append, make_writable_folder, read_json, write_json
from fl_app.runs.folder import FORMAT, SWEEP_FILE, RunFolder, fresh_path, lock, refuse_if_used
from fl_app.runs.overview import combined
from fl_app.runs.resuming import refuse_other_data, refuse_other_experiment, stored_encoding
from fl_app.simulation.engine import Cluster, Engine

if TYPE_CHECKING:
    from fl_app.simulation.preflight import Plan

# PyTorch and Matplotlib are imported late below, so that a bad config is refused at once.


class Commands:
    """Each command returns the folders of its runs."""

    def __init__(self, engine: Engine, console: Console) -> None:
        self.engine, self.console = engine, console

    def run(
        self, source: Source | None, overrides: Mapping[str, Any], out: str | None
    ) -> list[RunFolder]:
        document = read_document(source)
        config = load_config(document, overrides)
        path = Path(out or fresh_path(document.name)).expanduser()
        refuse_if_used(path)
        plan = self._preflight(config, self.engine.start())
        folder = RunFolder.create(path, config)
        with folder.locked():
            return self._complete_one(folder, plan)

    def resume(self, path: str, rounds: int | None) -> list[RunFolder]:
        folder = RunFolder.open(Path(path))
        # One lock from the first check to the report, so no second command gets in between.
        with folder.locked():
            return self._resume(folder, rounds)

    def sweep(
        self, source: Source, overrides: Mapping[str, Any], out: str | None
    ) -> list[RunFolder]:
        document = read_document(source)
        configs = load_sweep(document, overrides)
        home = Path(out or f"runs/{document.name}-sweep").expanduser().absolute()
        if not (manifest := home / SWEEP_FILE).exists():
            refuse_if_used(home)
        cluster = self.engine.start()
        plans = [self._preflight(config, cluster).without_data() for config in configs]
        names = [f"runs/{run_name(config)}" for config in configs]
        make_writable_folder(home)
        with lock(home):
            earlier = read_json(manifest)["runs"] if manifest.exists() else []
            outdated = set(earlier) - set(names)
            write_json(manifest, {"format": FORMAT, "runs": names})
            folders = [
                _open_or_create(home / name, config)
                for name, config in zip(names, configs, strict=True)
            ]
            missing = [
                (folder, plan)
                for folder, plan in zip(folders, plans, strict=True)
                if folder.summary()["status"] != "completed"
            ]
            lines = combined([plan.overview for plan in plans]).lines()
            lines.append(f"Writing to {home}: {len(missing)} of {len(folders)} runs to do")
            if outdated:
                lines.append(
                    f"{len(outdated)} earlier runs had other settings, data or code. They stay in "
                    f"{home / 'runs'}, and are left out of the report."
                )
            errors = self._complete(missing, lines)
            self._report(folders, home, is_shown=len(errors) < len(folders))
        if errors:
            path, first = next(iter(errors.items()))
            raise RunError(f"{len(errors)} of {len(folders)} runs failed. {path.name}: {first}")
        return folders

    def _resume(self, folder: RunFolder, rounds: int | None) -> list[RunFolder]:
        refuse_other_experiment(folder)
        if folder.id_file.exists():
            raise InputError(
                f"{folder.path} is a deployment's, which `hedgerow deploy start` continues"
            )
        config = folder.config
        if rounds not in (None, config.rounds):
            config = _lengthened(folder, rounds)
        if folder.summary()["status"] == "completed" and folder.completed_rounds() >= config.rounds:
            self.console.print(f"{folder.path} is complete already.")
            # After a kill the report may be missing, or be that of the run before it was extended.
            if os.access(folder.path, os.W_OK):
                self._report([folder], folder.path, is_shown=True)
            return [folder]
        make_writable_folder(folder.path)
        resolve(config.model_dump(), is_stored=True)  # refuses what this machine cannot run
        encoding = stored_encoding(folder)
        plan = self._preflight(config, self.engine.start(), encoding)
        federation = plan.federation()
        refuse_other_data(folder, federation.source, federation.outliers)
        if config != folder.config:
            folder.extend(config)
        return self._complete_one(folder, plan)

    def _preflight(
        self, config: Config, cluster: Cluster | None, encoding: TableSpec | None = None
    ) -> "Plan":
        from fl_app.simulation.preflight import preflight

        return preflight(config, cluster, encoding)

    def _complete_one(self, folder: RunFolder, plan: "Plan") -> list[RunFolder]:
        errors = self._complete(
            [(folder, plan)], [*plan.overview.lines(), f"Writing to {folder.path}"]
        )
        self._report([folder], folder.path, is_shown=not errors)
        if errors:
            raise RunError(errors[folder.path])
        return [folder]

    def _complete(
        self, runs: Sequence[tuple[RunFolder, "Plan"]], lines: list[str]
    ) -> dict[Path, str]:
        """Print `lines` and do the runs. Returns the error of each that failed."""
        from fl_app.simulation.run import compute_features
        from fl_app.simulation.schedule import PlannedRun, complete

        # The parent process reads this after a Ctrl-C, to mark these runs as interrupted.
        append(self.engine.home / "folders", "".join(f"{folder.path}\0" for folder, _ in runs))
        self.console.print("\n".join(lines))
        for folder, plan in runs:
            if plan.uses_features:
                compute_features(folder.config, plan.federation())
        # Matplotlib loads while the rounds run, so that the report need not wait for it.
        threading.Thread(target=import_module, args=("fl_app.report.page",)).start()
        with Watcher(self.console, [folder for folder, _ in runs]) as watcher:
            return complete([PlannedRun(*run) for run in runs], self.engine, watcher)

    def _report(self, folders: list[RunFolder], home: Path, *, is_shown: bool) -> None:
        from fl_app.report.page import write_report

        if any(folder.completed_rounds() for folder in folders):
            write_report(folders, home / "report.html", self.console if is_shown else None)


def _lengthened(folder: RunFolder, rounds: Any) -> Config:
    done = folder.completed_rounds()
    if type(rounds) is not int or rounds <= done:
        raise InputError(
            f"--rounds is the new total, and must be more than the {done} that are done"
        )
    if (folder.path.parent.parent / SWEEP_FILE).exists():
        raise InputError(
            f"{folder.path} belongs to a sweep, which this would change. Extend a copy of it"
        )
    return folder.config.lasting(rounds)


def _open_or_create(path: Path, config: Config) -> RunFolder:
    exists = RunFolder(path).config_file.exists()
    return RunFolder.open(path) if exists else RunFolder.create(path, config)
