"""`hedgerow deploy start`: one participant in the foreground, until the run ends."""

import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rich.console import Console

from edge.transport.relay import serve
from fl_app.config.schema import Config
from fl_app.deploy.bundle import Bundle
from fl_app.deploy.local_data import LocalData
from fl_app.deploy.services import Services
from fl_app.deploy.status import log_to
from fl_app.errors import InputError, RunError
from fl_app.launch import flower
from fl_app.launch.outcome import has_ended, read_outcome, report_outcome
from fl_app.runs.files import make_writable_folder
from fl_app.runs.folder import RunFolder, lock
from fl_app.runs.summary import conclude

_LINGER_SECONDS = 3
"""For the SuperNode to send its answer to the request to stop."""


def start(path: Path, console: Console) -> None:
    bundle = Bundle(path)
    participant, config = bundle.open()
    make_writable_folder(bundle.path)
    with lock(bundle.path):
        bundle.path.chmod(0o700)  # which a copy may have lost
        data = LocalData(bundle, participant, config)
        for line in data.check():
            console.print(line)
        folder = _run_folder(bundle, config) if participant.role == "server" else None
        try:
            _supervise(data, console)
        except (InputError, RunError) as error:
            if folder:
                conclude(folder, "failed", str(error))
            raise
        except KeyboardInterrupt:
            if folder and folder.summary()["status"] != "completed":
                conclude(folder, "interrupted")
            console.print("Stopped. Start this bundle again to carry on.")
            return
    console.print("The run is done.")
    if folder:
        from fl_app.report.page import write_report

        write_report([folder], folder.path / "report.html", console)


def _run_folder(bundle: Bundle, config: Config) -> RunFolder:
    if not RunFolder(bundle.run).config_file.exists():
        return RunFolder.create(bundle.run, config)
    folder = RunFolder.open(bundle.run)
    may_change = {"topology": {"clients", "edges"}, "data": {"dir", "range", "subfolders"}}
    if folder.config.model_dump(exclude=may_change) != config.model_dump(exclude=may_change):
        raise InputError(f"{bundle.run} holds a run of another experiment. Move it away first")
    return folder


def _supervise(data: LocalData, console: Console) -> None:
    participant = data.participant
    with flower.private_home() as home:
        stop = threading.Event()
        log_file = log_to(home)
        env = flower.environment(home, keeps_home=True)
        threads = _start_threads(Services(data.bundle, home, env, stop), data)
        try:
            with log_file.open(encoding="utf-8") as events:
                ended = False
                while not ended:
                    ended = has_ended(home)
                    for line in events.readlines():
                        console.print(f"{time.strftime('%X')} {participant.name}: {line.rstrip()}")
                    time.sleep(0.2)
            read_outcome(home)
            time.sleep(_LINGER_SECONDS if participant.above else 0)
        finally:
            stop.set()
            for thread in threads:
                thread.join()


def _start_threads(services: Services, data: LocalData) -> list[threading.Thread]:
    """Return those that own processes, and so must be waited for."""

    def begin(work: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=report_outcome, args=(services.home, work), daemon=True)
        thread.start()
        return thread

    participant, threads = data.participant, []
    if participant.hosting:
        threads.append(begin(services.keep_superlink))
    else:
        from fl_app.deploy.roles import Client

        begin(partial(serve, services.home / "relay.sock", Client(data)))
    if participant.above:
        threads.append(begin(partial(services.keep_supernode, participant.above)))
    return threads
