"""`hedgerow deploy start`: one participant, in one process, in the foreground."""

import logging
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from edge.transport.proxy import ProxySettingError
from edge.transport.uplink import Uplink
from fl_app.deploy.bundle import Bundle
from fl_app.deploy.status import Status
from fl_app.errors import InputError, RunError, explanation
from fl_app.runs.files import make_writable_folder
from fl_app.runs.folder import lock

if TYPE_CHECKING:
    from fl_app.deploy.site import Site

# Each role imports its own modules, so that a client holds no server's code in memory.

_TICK_SECONDS = 0.3


def start(path: Path, console: Console, *, stay: bool = False) -> None:
    bundle = Bundle(path)
    participant = bundle.open()
    make_writable_folder(bundle.path)
    status = Status(
        name=participant.name,
        role=participant.role,
        above=participant.above,
        state="waiting for a run",
    )
    chores: list[Callable[[], None]] = []
    with lock(bundle.path), ExitStack() as stack:
        bundle.path.chmod(0o700)  # which a copy may have lost
        stack.enter_context(_logging_to(console, participant.name))
        stack.enter_context(_scratch(bundle))
        stack.enter_context(_ticking(bundle, status, chores))
        try:
            if participant.hosting:
                from fl_app.deploy.hosting import Host

                host = Host(bundle, participant)
                stack.enter_context(host.listening())
                chores.append(host.reload)
            if participant.role == "server":
                from fl_app.deploy.server import serve_runs

                serve_runs(host, status, chores, console, stay)
            elif participant.role == "edge":
                from fl_app.deploy.edge import Edge
                from fl_app.deploy.member_status import ClientPresence

                edge = Edge(host, status, stay)
                chores.append(edge.list_members)
                _serve(
                    edge, chores, lambda: ClientPresence.of(host.remote.members).model_dump_json()
                )
            else:
                from fl_app.deploy.client import Client

                _serve(Client(bundle, participant, status, stay), chores)
        except KeyboardInterrupt:
            console.print("Stopped. Start this bundle again to carry on.")
        except ProxySettingError as error:
            raise InputError(str(error)) from error
        except (InputError, RunError):
            raise
        except Exception as error:
            raise RunError(explanation(error)) from error


def _serve(
    site: "Site", chores: list[Callable[[], None]], presence: Callable[[], str] = lambda: ""
) -> None:
    """`presence` gives the text that goes up with each heartbeat."""
    bundle, status = site.bundle, site.status
    uplink = Uplink(status.above or "", bundle.node_key.read_bytes(), bundle.authority_above)
    uplink.presence = presence

    def note_link() -> None:
        status.connected, status.problem = not uplink.problem, uplink.problem

    chores.append(note_link)
    uplink.serve(site)
    if site.refusal:
        raise site.refusal


@contextmanager
def _logging_to(console: Console, name: str) -> Iterator[None]:
    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            for line in record.getMessage().splitlines():
                # Part of it comes from other machines, and must not steer this terminal.
                shown = "".join(letter if letter.isprintable() else " " for letter in line)
                console.print(f"{time.strftime('%X')} {name}: {shown.rstrip()}")

    log = logging.getLogger("hedgerow")
    printer = Printer()
    log.addHandler(printer)
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.getLogger("flwr").setLevel(logging.ERROR)  # which importing Flower has reset
    try:
        yield
    finally:
        log.removeHandler(printer)


@contextmanager
def _scratch(bundle: Bundle) -> Iterator[None]:
    """Keep temporary copies of the data in the bundle. After a kill, the next start clears them."""
    shutil.rmtree(bundle.scratch, ignore_errors=True)
    bundle.scratch.mkdir(mode=0o700)
    tempfile.tempdir = str(bundle.scratch)
    try:
        yield
    finally:
        tempfile.tempdir = None
        shutil.rmtree(bundle.scratch, ignore_errors=True)


@contextmanager
def _ticking(bundle: Bundle, status: Status, chores: list[Callable[[], None]]) -> Iterator[None]:
    """Do the chores a few times a second, and write the status whenever it has changed."""
    ended = threading.Event()

    def tick() -> None:
        written, is_last = "", False
        while not is_last:
            is_last = ended.wait(_TICK_SECONDS)
            # The next tick tries again if the disk is full, or the members changed meanwhile.
            with suppress(OSError, RuntimeError, LookupError):
                for chore in chores:
                    chore()
                if (text := status.model_dump_json()) != written:
                    written = text
                    bundle.write(bundle.status, text)

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
