"""Runs a command, and ends it with all its descendants once standard input closes.

The launcher holds the other end of that pipe, so even a SIGKILL leaves nothing behind.
Usage: python guardian.py HOME COMMAND...
Unless HOME is "-", it is removed too, with the folder that HOME/scratch links to.
"""

import contextlib
import ctypes
import select
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def main(home: str, *command: str) -> int:
    if sys.platform == "linux":  # orphans become this process's children, and so stay in view
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    is_input_closed = False
    while child.poll() is None and not is_input_closed:
        is_input_closed = bool(select.select([sys.stdin], [], [], 0.1)[0])
    status = child.poll()
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)
    if home != "-":
        shutil.rmtree(Path(home, "scratch").resolve(), ignore_errors=True)
        if is_input_closed:
            shutil.rmtree(home, ignore_errors=True)
    return 1 if status else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
