"""Workers that are no more than calls, for checks on a machine that may lack Ray."""

import threading
from collections.abc import Sequence

from edge.messages import Envelope
from edge.transport.codec import decode, encode
from fl_app.simulation.nodes import Dispatch
from fl_app.simulation.setup import WorkerSetup
from fl_app.simulation.worker import Worker


class InProcessWorkers:
    """Work is dealt as for `count` workers, and encoded as for the way to them."""

    is_cluster = False

    def __init__(self, count: int = 1) -> None:
        self.count, self._lock = count, threading.Lock()

    def set_up(self, setup: WorkerSetup) -> Dispatch:
        worker = Worker(decode(WorkerSetup, encode(setup)))

        def dispatch(tasks: Sequence[Envelope]) -> list[Envelope]:
            with self._lock:
                return [_carried(worker.work(_carried(task))) for task in tasks]

        return dispatch


def _carried(envelope: Envelope) -> Envelope:
    return decode(Envelope, encode(envelope))
