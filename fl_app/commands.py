"""Run, resume and sweep, as both the command line and the Python API offer them."""

import hashlib
import json
import re
import shlex
import socket
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rich.console import Console

from fl_app.components import own_code, read_data
from fl_app.config.checks import check
from fl_app.config.loading import Source, load_config, load_sweep, read_document
from fl_app.config.schema import Config
from fl_app.errors import InputError, RunError
from fl_app.progress import Watcher
from fl_app.runs.census import refuse_changed_data
from fl_app.runs.files import make_writable_folder, write_json
from fl_app.runs.folder import FORMAT, RunFolder, fresh_path, lock, refuse_if_used

# PyTorch and Matplotlib are imported late below, so that a bad config is refused at once.


def run(
    source: Source,
    overrides: Mapping[str, Any],
    out: Path | None,
    ray_address: str | None,
    console: Console,
) -> RunFolder:
    document = read_document(source)
    config = load_config(document, overrides)
    out = (out or fresh_path(document.name)).expanduser()
    refuse_if_used(out)
    _check_cluster(ray_address)
    return _complete(config, out, ray_address, console)


def resume(path: Path, ray_address: str | None, console: Console) -> RunFolder:
    folder = RunFolder.open(path)
    with lock(folder.path):
        config, done = folder.config, folder.completed_rounds()
    if folder.summary()["status"] == "completed" and done >= config.rounds:
        console.print(f"{folder.path} is complete already.")
        if not (folder.path / "report.html").exists():
            _report([folder], folder.path, console)
        return folder
    make_writable_folder(folder.path)
    check(config.model_dump())
    _check_cluster(ray_address)
    return _complete(config, folder, ray_address, console)


def _complete(
    config: Config, target: Path | RunFolder, ray_address: str | None, console: Console
) -> RunFolder:
    from fl_app.simulation.launch import launch
    from fl_app.simulation.preflight import preflight

    needs = preflight(config)
    folder = target if isinstance(target, RunFolder) else RunFolder.create(target, config)
    refuse_changed_data(folder, read_data(config.data.name, config.data.dir, config.data.size))
    for line in (f"Writing to {folder.path}", *needs.remarks):
        console.print(line)
    try:
        with Watcher(console, [folder]) as watcher:
            errors = launch([folder], [needs], ray_address, watcher)
    except KeyboardInterrupt:
        console.print(
            f"Interrupted. Continue with: hedgerow resume {shlex.quote(str(folder.path))}"
        )
        raise
    if errors:
        raise RunError(errors[folder.path])
    _report([folder], folder.path, console)
    return folder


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
    manifest = home / "sweep.json"
    if not manifest.exists():
        refuse_if_used(home)
    _check_cluster(ray_address)

    from fl_app.simulation.launch import launch
    from fl_app.simulation.preflight import preflight

    needs = [preflight(config) for config in configs]
    names = [f"runs/{_run_name(config)}" for config in configs]
    make_writable_folder(home)
    with lock(home):
        write_json(manifest, {"format": FORMAT, "runs": names})
        folders = [_open_or_create(home / n, c) for n, c in zip(names, configs, strict=True)]
        missing = [folder for folder in folders if folder.summary()["status"] != "completed"]
        console.print(f"Writing to {home}: {len(missing)} of {len(folders)} runs to do")
        for remark in dict.fromkeys(remark for need in needs for remark in need.remarks):
            console.print(remark)
        with Watcher(console, missing) as watcher:
            errors = launch(missing, needs, ray_address, watcher)
        if len(errors) < len(folders):
            _report(folders, home, console)
    if errors:
        path, first = next(iter(errors.items()))
        raise RunError(f"{len(errors)} of {len(folders)} runs failed. {path.name}: {first}")
    return folders


def _run_name(config: Config) -> str:
    """A digest of all that decides the result, so that no stale run is reused."""
    data = config.data
    identity = [
        config.model_dump(exclude={"workers": True, "data": {"dir"}}),
        own_code(config),
        version("hedgerow"),
        read_data(data.name, data.dir, data.size).checksum,
    ]
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    strategy = re.sub(r"[^\w-]", "-", (config.edge or config.server).name.rpartition(":")[2])
    return f"{strategy}-seed{config.seed}-{digest[:10]}"


def _open_or_create(path: Path, config: Config) -> RunFolder:
    exists = RunFolder(path).config_file.exists()
    return RunFolder.open(path) if exists else RunFolder.create(path, config)


def _report(folders: list[RunFolder], home: Path, console: Console) -> None:
    from fl_app.report.page import write_report

    write_report(folders, home / "report.html", console)


def _check_cluster(address: str | None) -> None:
    if address is None:
        return
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"--ray-address: no Ray head answers at {address} ({error})") from error
