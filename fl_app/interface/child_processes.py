"""Flower's and Ray's child processes: private, quiet on the network, and never orphaned."""

import os
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from fl_app.interface import guardian

RAY_BEYOND_LOOPBACK = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # despite its name, on Linux too
NO_OUTBOUND_CALLS = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    RAY_BEYOND_LOOPBACK: "0",
}
NO_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"}
"""Make idle OpenMP and OpenBLAS threads sleep. Both libraries read these once, as they load.

By default such threads spin. On shared cores they then keep the thread that they are waiting for
from running, and training becomes tens of times slower.
"""
# Without these, glibc returns each step's tensors to the system and faults them in again.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


@contextmanager
def private_home() -> Iterator[Path]:
    """A folder that only its owner can enter. In /tmp, since a socket's path must be short."""
    with TemporaryDirectory(prefix="hedgerow-", dir="/tmp", ignore_cleanup_errors=True) as name:
        yield Path(name)


def environment(home: Path) -> dict[str, str]:
    """For Flower's processes, whose files all go under `home`."""
    inherited = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    paths = [os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]  # noqa: PTH100
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    no_proxy = f"127.0.0.1,localhost,{unproxied}".rstrip(",")
    return {
        **_KEEP_FREED_MEMORY,
        **inherited,
        **NO_OUTBOUND_CALLS,
        "HOME": str(_mirrored_home(home / "home")),
        "PYTHONUSERBASE": sysconfig.get_config_var("userbase"),
        "FLWR_HOME": str(home / "flwr"),
        "RAY_TMPDIR": str(home),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONUNBUFFERED": "1",
        "no_proxy": no_proxy,
        "NO_PROXY": no_proxy,
    }


def _mirrored_home(mirror: Path) -> Path:
    """A HOME with links to everything in the user's own, and with ray_bootstrap_config.yaml.

    Without that file, Ray calls the metadata hosts of cloud providers.
    """
    if not mirror.exists():
        mirror.mkdir()
        (mirror / "ray_bootstrap_config.yaml").write_text("{}\n")
        # The cache must exist to be linked, or a run's downloads would vanish with the mirror.
        with suppress(OSError):
            (Path.home() / ".cache").mkdir(exist_ok=True)
        for entry in Path.home().glob("*"):
            with suppress(FileExistsError):
                (mirror / entry.name).symlink_to(entry)
    return mirror


@contextmanager
def guarded(
    command: list[str], home: Path, env: Mapping[str, str], *, removes_home: bool = False
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a command, logging to `home`, until it or this block ends."""
    with (home / "flower.log").open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", guardian.__file__, str(home) if removes_home else "-", *command],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=subprocess.STDOUT,
            cwd=home,
            env=env,
            start_new_session=True,  # Ctrl-C is for the launcher to handle
        )
    try:
        yield process
    finally:
        process.communicate()


def log_tail(home: Path, lines: int = 15) -> str:
    return "\n".join((home / "flower.log").read_text("utf-8", "replace").splitlines()[-lines:])
