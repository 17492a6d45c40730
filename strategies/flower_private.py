"""The names that running a Flower strategy needs, and that Flower does not export."""

from uuid import uuid4

from flwr.app import Message
from flwr.serverapp.strategy.fedopt import FedOpt
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["FedOpt", "Run", "allow_messages", "with_id"]


def allow_messages() -> None:
    """Flower refuses to build a Message outside a ServerApp until these are set."""
    for field in ("run_id", "node_id", "task_id"):
        try:
            getattr(TaskIdentity, field)
        except RuntimeError:
            setattr(TaskIdentity, field, 1)


def with_id(message: Message) -> Message:
    """As Flower's own Grids do, so that a reply can name what it answers."""
    vars(message.metadata)["_message_id"] = uuid4().hex
    return message
