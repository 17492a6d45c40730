"""Runs a simulation inside this process, for checks on a machine that may lack Ray."""

import threading
from collections.abc import Sequence

from edge.messages import Envelope
from edge.transport.codec import decode, encode
from fl_app.experiment.data import federate
from fl_app.experiment.overview import overview_of
from fl_app.runs.folder import RunFolder
from fl_app.runs.resuming import stored_encoding
from fl_app.simulation.nodes import Dispatch
from fl_app.simulation.run import simulate
from fl_app.simulation.setup import WorkerSetup
from fl_app.simulation.worker import Worker


class InProcessWorkers:
    """One worker does it all, but the work is divided and encoded as for `count` real ones."""

    is_cluster = False

    def __init__(self, count: int = 1) -> None:
        self.count, self._lock = count, threading.Lock()

    def set_up(self, setup: WorkerSetup) -> Dispatch:
        worker = Worker(decode(WorkerSetup, encode(setup)))

        def dispatch(envelopes: Sequence[Envelope]) -> list[Envelope]:
            with self._lock:
                return [_carried(worker.work(_carried(envelope))) for envelope in envelopes]

        return dispatch


def simulate_in_process(folder: RunFolder, workers: InProcessWorkers) -> None:
    """Run or resume with no preflight checks and no engine."""
    federation = federate(folder.config, stored_encoding(folder))
    simulate(folder, federation, overview_of(folder.config, federation), workers)


def _carried(envelope: Envelope) -> Envelope:
    """As it would arrive in another process."""
    return decode(Envelope, encode(envelope))
