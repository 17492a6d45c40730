"""Every use of a name that Flower does not export. After an upgrade of Flower, look here first."""

from collections.abc import Iterable
from pathlib import Path
from uuid import uuid4

from flwr.app import Message
from flwr.proto.fleet_pb2 import DeactivateNodeRequest, PushMessagesResponse
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["Run"]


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


def register_nodes(port: int, authority: Path, keys: Iterable[bytes]) -> dict[bytes, int]:
    """Admit these public keys to the SuperLink on loopback, and return their node ids."""
    from flwr.cli.typing import SuperLinkConnection
    from flwr.cli.utils import init_http_client_from_connection
    from flwr.proto.control_pb2 import RegisterNodeRequest

    connection = SuperLinkConnection("own", f"127.0.0.1:{port}", str(authority))
    control = init_http_client_from_connection(connection)
    nodes = {key: control.RegisterNode(RegisterNodeRequest(public_key=key)).node_id for key in keys}
    control.close()
    return nodes


def deactivation(node: int) -> bytes:
    return DeactivateNodeRequest(node_id=node).SerializeToString()


def pieces_owed(push_response: bytes) -> int:
    return len(PushMessagesResponse.FromString(push_response).objects_to_push)
