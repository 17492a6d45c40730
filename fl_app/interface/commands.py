"""Run, resume and sweep, as both the command line and the Python API offer them."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console

from clients.memory import is_out_of_memory
from fl_app.config.checks import check
from fl_app.config.loading import Source, load_config, load_sweep, read_document
from fl_app.config.schema import Config
from fl_app.errors import InputError, RunError, explanation
from fl_app.experiment.overview import combined
from fl_app.experiment.sources import fresh_data, read_outliers, read_source
from fl_app.interface.progress import Watcher, tracker
from fl_app.launch.cluster import find_cluster
from fl_app.runs.files import make_writable_folder, read_json, write_json
from fl_app.runs.folder import FORMAT, SWEEP_FILE, RunFolder, fresh_path, lock, refuse_if_used
from fl_app.runs.identity import run_name
from fl_app.runs.manifest import refuse_other_data, refuse_other_experiment

# PyTorch and Matplotlib are imported late below, so that a bad config is refused at once.


@contextmanager
def _command() -> Iterator[None]:
    try:
        with fresh_data():
            yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RunError) or not is_out_of_memory(error):
            raise
        raise InputError(explanation(error)) from error


@_command()
def run(
    source: Source | None,
    overrides: Mapping[str, Any],
    out: Path | None,
    ray_address: str | None,
    console: Console,
) -> RunFolder:
    document = read_document(source)
    config = load_config(document, overrides)
    out = (out or fresh_path(document.name)).expanduser()
    refuse_if_used(out)
    return _complete(config, out, ray_address, console)


@_command()
def resume(path: Path, ray_address: str | None, console: Console) -> RunFolder:
    folder = RunFolder.open(path)
    with lock(folder.path):
        config, done = folder.config, folder.completed_rounds()
    refuse_other_experiment(folder)
    if folder.summary()["status"] == "completed" and done >= config.rounds:
        console.print(f"{folder.path} is complete already.")
        if not (folder.path / "report.html").exists():
            _report([folder], folder.path, console)
        return folder
    make_writable_folder(folder.path)
    check(config.model_dump())
    return _complete(config, folder, ray_address, console)


def _complete(
    config: Config, target: Path | RunFolder, ray_address: str | None, console: Console
) -> RunFolder:
    from fl_app.launch.engine import launch
    from fl_app.simulation.experiment import compute_features
    from fl_app.simulation.preflight import preflight

    cluster = find_cluster(ray_address)
    plan = preflight(config, cluster)
    folder = target if isinstance(target, RunFolder) else RunFolder.create(target, config)
    refuse_other_data(folder, read_source(config.data), read_outliers(config))
    for line in (*plan.overview.lines(), f"Writing to {folder.path}"):
        console.print(line)
    try:
        if plan.uses_features:
            compute_features(config, tracker(console))
        with Watcher(console, [folder]) as watcher:
            errors = launch([folder], [plan.needs], cluster, watcher)
    except KeyboardInterrupt:
        console.print(
            f"Interrupted. Continue with: hedgerow resume {shlex.quote(str(folder.path))}"
        )
        raise
    _report([folder], folder.path, None if errors else console)
    if errors:
        raise RunError(errors[folder.path])
    return folder


@_command()
def sweep(
    source: Source,
    overrides: Mapping[str, Any],
    out: Path | None,
    ray_address: str | None,
    console: Console,
) -> list[RunFolder]:
    document = read_document(source)
    configs = load_sweep(document, overrides)
    home = (out or Path("runs", f"{document.name}-sweep")).expanduser().absolute()
    manifest = home / SWEEP_FILE
    if not manifest.exists():
        refuse_if_used(home)

    from fl_app.launch.engine import launch
    from fl_app.simulation.experiment import compute_features
    from fl_app.simulation.preflight import preflight

    cluster = find_cluster(ray_address)
    plans = [preflight(config, cluster) for config in configs]
    names = [f"runs/{run_name(config)}" for config in configs]
    make_writable_folder(home)
    with lock(home):
        outdated = set(read_json(manifest)["runs"]) - set(names) if manifest.exists() else ()
        write_json(manifest, {"format": FORMAT, "runs": names})
        folders = [_open_or_create(home / n, c) for n, c in zip(names, configs, strict=True)]
        missing = [folder for folder in folders if folder.summary()["status"] != "completed"]
        for line in combined([plan.overview for plan in plans]).lines():
            console.print(line)
        console.print(f"Writing to {home}: {len(missing)} of {len(folders)} runs to do")
        if outdated:
            console.print(
                f"{len(outdated)} earlier runs had other settings, data or code. They stay in "
                f"{home / 'runs'}, and are left out of the report."
            )
        for folder, plan in zip(folders, plans, strict=True):
            if plan.uses_features and folder in missing:
                compute_features(folder.config, tracker(console))
        with Watcher(console, missing) as watcher:
            errors = launch(missing, [plan.needs for plan in plans], cluster, watcher)
        _report(folders, home, console if len(errors) < len(folders) else None)
    if errors:
        path, first = next(iter(errors.items()))
        raise RunError(f"{len(errors)} of {len(folders)} runs failed. {path.name}: {first}")
    return folders


def _open_or_create(path: Path, config: Config) -> RunFolder:
    exists = RunFolder(path).config_file.exists()
    return RunFolder.open(path) if exists else RunFolder.create(path, config)


def _report(folders: list[RunFolder], home: Path, console: Console | None) -> None:
    from fl_app.report.page import write_report

    if any(folder.completed_rounds() for folder in folders):
        write_report(folders, home / "report.html", console)
