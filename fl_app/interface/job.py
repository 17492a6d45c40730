"""Runs a command in a child process, which owns Flower and Ray, and shows what it prints.

The caller stays light and clean, as a notebook must, and a guardian ends all that the child began.
"""

import codecs
import json
import secrets
import shlex
import sys
import time
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from rich.console import Console

from fl_app.errors import RunError
from fl_app.interface import child_processes
from fl_app.interface.job_outcome import has_ended, read_outcome

_LOOK_SECONDS = 0.03


def run_job(
    command: str, arguments: dict[str, Any], ray_address: str | None, console: Console
) -> list[Path]:
    """Call that method of `Commands`, and return the folders of its runs."""
    with child_processes.private_home() as home:
        # Large data goes where the user's TMPDIR says. The guardian removes this folder too.
        (home / "scratch").symlink_to(scratch := mkdtemp(prefix="hedgerow-"))
        screen = {"force_terminal": console.is_terminal, "width": console.width}
        job: dict[str, Any] = {"command": command, "arguments": arguments, "screen": screen}
        job |= {"folder": str(Path.cwd()), "ray_address": ray_address}
        (home / "job.json").write_text(json.dumps(job))
        (output := home / "console.log").touch()
        child = [sys.executable, "-P", "-m", "fl_app.interface.job_process", str(home)]
        env = child_processes.NO_SPINNING | child_processes.environment(home)
        env |= _ray_settings(ray_address) | {"TMPDIR": scratch}
        decode = codecs.getincrementaldecoder("utf-8")().decode
        try:
            with (
                child_processes.guarded(child, home, env, removes_home=True) as process,
                output.open("rb") as shown,
            ):
                try:
                    is_over = False
                    while not is_over:
                        time.sleep(_LOOK_SECONDS)
                        is_over = has_ended(home) or process.poll() is not None
                        if (text := decode(shown.read())) and not console.quiet:
                            print(text, end="", file=console.file, flush=True)
                    if not has_ended(home):
                        raise RunError(
                            "the server's process ended early, as it does when memory runs out. "
                            f"Its last words:\n{child_processes.log_tail(home)}"
                        )
                    return list(map(Path, read_outcome(home)))
                finally:
                    begun = (home / "folders").read_text() if (home / "folders").exists() else ""
        except KeyboardInterrupt:
            console.show_cursor()
            _note_interruption(command, list(map(Path, begun.split("\0")[:-1])), console)
            raise


def _ray_settings(address: str | None) -> dict[str, str]:
    if address is None:  # without the token, no other user of this machine gets into our Ray
        return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    # Nodes on other machines must be able to call back.
    return {
        child_processes.RAY_BEYOND_LOOPBACK: str(
            int(not address.startswith(("127.", "localhost:", "[::1]")))
        )
    }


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
