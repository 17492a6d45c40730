"""Runs a command in a child process, which owns Flower and Ray, and shows what it prints.

So the caller, which may be a notebook, never loads Ray. A guardian process ends the child, and all
that the child has started.
"""

import codecs
import json
import secrets
import shlex
import sys
import time
from pathlib import Path
from subprocess import Popen
from tempfile import mkdtemp
from typing import Any

from rich.console import Console

from fl_app.errors import RunError
from fl_app.interface import child_processes
from fl_app.interface.job_outcome import has_ended, read_outcome

_POLL_SECONDS = 0.03


def run_job(
    command: str, arguments: dict[str, Any], ray_address: str | None, console: Console
) -> list[Path]:
    """Call that method of `Commands`, and return the folders of its runs."""
    with child_processes.private_home() as home:
        # Large data goes where the user's TMPDIR says. The guardian removes this folder too.
        scratch = mkdtemp(prefix="hedgerow-")
        (home / "scratch").symlink_to(scratch)
        job = {
            "command": command,
            "arguments": arguments,
            "screen": {"force_terminal": console.is_terminal, "width": console.width},
            "folder": str(Path.cwd()),
            "ray_address": ray_address,
        }
        (home / "job.json").write_text(json.dumps(job))
        (home / "console.log").touch()
        child = [sys.executable, "-P", "-m", "fl_app.interface.job_process", str(home)]
        env = child_processes.NO_SPINNING | child_processes.environment(home)
        env |= _ray_settings(ray_address) | {"TMPDIR": scratch}
        begun: list[Path] = []
        try:
            with child_processes.guarded(child, home, env, removes_home=True) as process:
                try:
                    _show_until_ended(process, home, console)
                    return list(map(Path, read_outcome(home)))
                finally:
                    begun = _begun_folders(home)  # now, since the guardian is about to remove home
        except KeyboardInterrupt:
            console.show_cursor()
            _note_interruption(command, begun, console)
            raise


def _show_until_ended(process: "Popen[bytes]", home: Path, console: Console) -> None:
    decode = codecs.getincrementaldecoder("utf-8")().decode
    with (home / "console.log").open("rb") as output:
        is_over = False
        while not is_over:
            time.sleep(_POLL_SECONDS)
            is_over = has_ended(home) or process.poll() is not None
            text = decode(output.read())
            if text and not console.quiet:
                print(text, end="", file=console.file, flush=True)
    if not has_ended(home):
        raise RunError(
            "the server's process ended early, as it does when memory runs out. "
            f"Its last words:\n{child_processes.log_tail(home)}"
        )


def _begun_folders(home: Path) -> list[Path]:
    """Those of the runs that the child has begun. It ends each path with a null byte."""
    file = home / "folders"
    return list(map(Path, file.read_text().split("\0")[:-1])) if file.exists() else []


def _ray_settings(address: str | None) -> dict[str, str]:
    if address is None:  # the token keeps this machine's other users out of our Ray
        return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    # Nodes on other machines must be able to call back.
    is_local = address.startswith(("127.", "localhost:", "[::1]"))
    return {child_processes.RAY_BEYOND_LOOPBACK: "0" if is_local else "1"}


def _note_interruption(command: str, paths: list[Path], console: Console) -> None:
    from fl_app.runs.folder import RunFolder
    from fl_app.runs.summary import conclude

    for folder in map(RunFolder, paths):
        if folder.summary()["status"] == "interrupted":
            conclude(folder, "interrupted")
    if paths and command == "sweep":
        console.print("Interrupted. The same command continues the sweep.")
    elif paths:
        console.print(f"Interrupted. Continue with: hedgerow resume {shlex.quote(str(paths[0]))}")
