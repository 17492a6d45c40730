"""The ClientApp of a simulation: an edge with its clients, or a batch of a flat run's clients."""

from typing import TYPE_CHECKING
from uuid import uuid4

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from edge.messages import Envelope
from edge.transport.codec import decode, encode, unwrapped, wrapped
from fl_app.errors import explanation

if TYPE_CHECKING:
    from fl_app.simulation.worker import Worker

app = ClientApp()

_workers: dict[str, "Worker"] = {}
"""By run. A sweep has several runs under way at once."""
_process = uuid4().hex


def handle(envelope: Envelope) -> Envelope:
    from fl_app.simulation.setup import WorkerSetup
    from fl_app.simulation.worker import Worker

    if envelope.run not in _workers:
        if not envelope.setup:
            return Envelope(needs_setup=_process)
        for run in [run for run in _workers if run not in envelope.live_runs]:
            del _workers[run]
        _workers[envelope.run] = Worker(decode(WorkerSetup, envelope.setup))
    return _workers[envelope.run].work(envelope)


def _answer(message: Message, context: Context) -> Message:
    try:
        body = encode(handle(decode(Envelope, unwrapped(message.content))))
    except Exception as error:
        # Our errors travel in the envelope, so an error from Flower can only mean a dead worker.
        body = encode(Envelope(error=explanation(error)))
    return Message(wrapped(body), reply_to=message)


# Decorators would have Ray pickle `_answer` by value, and each call would then lose `_workers`.
app.train()(_answer)
app.evaluate()(_answer)
