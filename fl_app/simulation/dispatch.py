"""Carries tasks to Ray's actors through Flower, on however many SuperNodes there are."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from uuid import uuid4

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from edge.messages import Envelope
from edge.transport.codec import decode, encode, unwrapped, wrapped
from fl_app.errors import RunError

_POLL_SECONDS = 0.004
_START_SECONDS = 120
_TASK_LIFETIME_SECONDS = 30 * 86_400


class WorkerLostError(RuntimeError):
    """Flower keeps a dead actor in its pool, so only a new engine can carry on."""


class Dispatcher:
    def __init__(self, grid: Grid, setup: object) -> None:
        self.grid, self.setup, self.run = grid, setup, uuid4().hex

    def __call__(self, tasks: Sequence[Envelope]) -> list[Envelope]:
        """Return a result for each task. A worker new to the run first asks for its setup."""
        results: dict[int, Envelope] = {}
        newcomers: set[str] = set()
        while open_tasks := [n for n in range(len(tasks)) if n not in results]:
            setup = encode(self.setup) if newcomers else b""
            outgoing = [
                replace(tasks[n], run=self.run, setup=setup if rank < len(newcomers) else b"")
                for rank, n in enumerate(open_tasks)
            ]
            newcomers = set()
            for n, result in zip(open_tasks, self._exchange(outgoing), strict=True):
                if result.error:
                    raise RunError(result.error)
                if result.needs_setup:
                    newcomers.add(result.needs_setup)
                else:
                    results[n] = result
        return [results[n] for n in range(len(tasks))]

    def _exchange(self, tasks: Sequence[Envelope]) -> list[Envelope]:
        messages = [
            Message(wrapped(encode(task)), node, MessageType.TRAIN, ttl=_TASK_LIFETIME_SECONDS)
            for task, node in zip(tasks, cycle(self._nodes()))
        ]
        ids = list(self.grid.push_messages(messages))
        results: dict[str, Envelope] = {}
        # Flower's own send_and_receive would sleep a tenth of a second between looks.
        while waiting := [key for key in ids if key not in results]:
            time.sleep(_POLL_SECONDS * (1 + len(waiting) // 10))
            for reply in self.grid.pull_messages(waiting):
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
            time.sleep(0.05)
        return nodes
