"""Flower's own SuperLink and apps, for peers in benchmarks and for a server that is not ours."""

import socket
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from fl_app.errors import RunError
from fl_app.interface.child_processes import log_tail

_START_SECONDS = 120


def write_app(home: Path, server: str, client: str, settings: Mapping[str, Any]) -> Path:
    """A Flower app that only points at its components."""
    components = {"serverapp": server, "clientapp": client}
    app = {"publisher": "hedgerow", "components": components, "config": dict(settings)}
    project = {"name": "hedgerow-launcher", "version": "1.0.0", "description": "Runs Hedgerow"}
    folder = home / "app"
    folder.mkdir(exist_ok=True)
    text = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    (folder / "pyproject.toml").write_text(text, "utf-8")
    return folder


def write_connection(home: Path, port: int, **security: str | bool) -> None:
    """Make the SuperLink on this port the default of `flwr`."""
    links = {"default": "hedgerow", "hedgerow": {"address": f"127.0.0.1:{port}", **security}}
    (home / "flwr").mkdir(exist_ok=True)
    (home / "flwr" / "config.toml").write_text(tomli_w.dumps({"superlink": links}), "utf-8")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for_port(port: int, process: "subprocess.Popen[bytes]", home: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise RunError(f"Flower's SuperLink did not start:\n{log_tail(home)}")
