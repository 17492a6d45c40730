"""Carries envelopes to Ray's actors through Flower, on however many SuperNodes there are."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from uuid import uuid4
from weakref import WeakValueDictionary

from flwr.app import Message
from flwr.serverapp import Grid

from edge.messages import Envelope
from edge.transport.codec import decode, encode, unwrapped, wrapped
from fl_app.errors import RunError
from fl_app.simulation.flower_private import wait_for_replies, wake_engine

_START_SECONDS = 120
_MESSAGE_LIFETIME_SECONDS = 30 * 86_400
_turns = count()
"""Tasks go to the SuperNodes in turn."""
_live: WeakValueDictionary[str, "Dispatcher"] = WeakValueDictionary()
"""The runs that are under way. Workers forget all others."""


class WorkerLostError(RuntimeError):
    """An actor, or the engine under them, has died."""


@dataclass
class GridWorkers:
    grid: Grid
    count: int
    is_cluster: bool = False
    has_stopped: Callable[[], bool] = lambda: False

    def set_up(self, setup: object) -> "Dispatcher":
        dispatcher = Dispatcher(self, encode(setup), uuid4().hex)
        _live[dispatcher.run] = dispatcher
        return dispatcher

    def exchange(self, envelopes: Sequence[Envelope]) -> list[Envelope]:
        nodes, ids = self._nodes(), list[str]()
        # They go one by one, so that a worker can begin while the next is encoded.
        for envelope in envelopes:
            node = nodes[next(_turns) % len(nodes)]
            message = Message(
                wrapped(encode(envelope)),
                node,
                envelope.message_type,
                ttl=_MESSAGE_LIFETIME_SECONDS,
            )
            ids += self.grid.push_messages([message])
            wake_engine()
        results: dict[str, Envelope] = {}
        while waiting := [key for key in ids if key not in results]:
            if self.has_stopped():
                raise WorkerLostError("Flower's engine has stopped")
            for reply in wait_for_replies(self.grid, waiting):
                if reply.has_error():
                    raise WorkerLostError(reply.error.reason)
                result = decode(Envelope, unwrapped(reply.content))
                results[reply.metadata.reply_to_message_id] = result
        return [results[key] for key in ids]

    def _nodes(self) -> list[int]:
        deadline = time.monotonic() + _START_SECONDS
        while not (nodes := list(self.grid.get_node_ids())):
            if time.monotonic() > deadline:
                raise RunError("Flower's simulation engine started no SuperNode")
            time.sleep(0.01)
        return nodes


class Dispatcher:
    def __init__(self, workers: GridWorkers, setup: bytes, run: str) -> None:
        self.workers, self.setup, self.run = workers, setup, run
        self._is_new = True

    def __call__(self, envelopes: Sequence[Envelope]) -> list[Envelope]:
        """Return a result for each envelope. A worker new to the run asks for its setup."""
        results: dict[int, Envelope] = {}
        # The setup is large, so only one envelope carries it for each worker that lacks it.
        newcomers = self.workers.count if self._is_new else 0
        self._is_new = False
        while unanswered := [n for n in range(len(envelopes)) if n not in results]:
            outgoing = [
                replace(envelopes[n], run=self.run, setup=self.setup, live_runs=list(_live))
                if rank < newcomers
                else replace(envelopes[n], run=self.run)
                for rank, n in enumerate(unanswered)
            ]
            answers = dict(zip(unanswered, self.workers.exchange(outgoing), strict=True))
            if error := next((answer.error for answer in answers.values() if answer.error), None):
                raise RunError(error)
            newcomers = len({answer.needs_setup for answer in answers.values()} - {""})
            results |= {n: answer for n, answer in answers.items() if not answer.needs_setup}
        return [results[n] for n in range(len(envelopes))]
