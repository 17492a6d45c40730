"""The names of the Fleet API that Flower does not export: its server, messages and signatures."""

from base64 import b64encode
from datetime import datetime
from typing import Any, cast

from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.app.message import make_message
from flwr.common.constant import SUPERLINK_NODE_ID, TIMESTAMP_HEADER
from flwr.common.serde import (
    message_from_proto,
    message_to_proto,
)
from flwr.proto import fleet_pb2 as fleet
from flwr.proto import message_pb2 as wire
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_head_values_from_object_content,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.primitives import asymmetric
from google.protobuf.message import DecodeError

__all__ = [
    "SUPERLINK_NODE_ID",
    "DecodeError",
    "Node",
    "SendNodeHeartbeatRequest",
    "fleet",
    "get_all_nested_objects",
    "get_object_head_values_from_object_content",
    "get_object_tree",
    "inflate_object_from_contents",
    "iterate_object_tree",
    "make_message",
    "message_from_proto",
    "message_to_proto",
    "no_object_id_recompute",
    "wire",
]

AUTH_HEADERS = (FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER, TIMESTAMP_HEADER)


def superlink() -> tuple[Any, Any, int]:
    """A SuperLink's Fleet API as an ASGI app, its state, and the id of a run that never ends."""
    from fastapi import FastAPI
    from flwr.server.superlink.linkstate import LinkStateFactory
    from flwr.supercore import constant
    from flwr.supercore.corestate import in_memory_corestate
    from flwr.supercore.error import http_error_translator
    from flwr.supercore.object_store import ObjectStoreFactory
    from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
    from flwr.superlink.federation import NoOpFederationManager
    from flwr.superlink.routers.fleet import node_auth
    from flwr.superlink.routers.fleet.router import router
    from starlette.middleware.base import BaseHTTPMiddleware

    # Flower drops a reply if one object takes three minutes, as it may on a slow link.
    vars(in_memory_corestate)["OBJECT_PUSH_SESSION_TTL_SECONDS"] = 86_400
    # It also checks a signature's age only once the body is in. The gate does as a request begins.
    vars(node_auth)["TIMESTAMP_TOLERANCE"] = 86_400
    database = constant.FLWR_IN_MEMORY_DB_NAME
    factory = LinkStateFactory(database, NoOpFederationManager(), ObjectStoreFactory(database))
    app = FastAPI(openapi_url=None)
    app.state.linkstate_factory, app.state.enable_supernode_auth = factory, True
    app.include_router(router)
    app.add_middleware(node_auth.NodeAuthMiddleware)
    app.add_middleware(ProtobufTranslationMiddleware)
    app.add_middleware(BaseHTTPMiddleware, dispatch=http_error_translator)
    state: Any = factory.state()
    run = state.create_run(
        "", "", "", {}, constant.NOOP_FEDERATION_ID, None, "", constant.TaskType.SERVER_APP
    )
    task = state.run_ids[run].run.primary_task_id
    state.claim_task(task)
    state.activate_task(task)
    del state.task_token_store[task]  # which would expire without a ServerApp's heartbeats
    return app, state, run


class Signer:
    """Proves to a SuperLink that a call comes from the holder of this OpenSSH key."""

    def __init__(self, key: bytes) -> None:
        self._key = cast(Any, load_ssh_private_key(key, password=None))
        self.public_key = asymmetric.public_key_to_bytes(self._key.public_key())

    def headers(self, now: datetime) -> dict[str, str]:
        stamp = now.isoformat()
        signature = asymmetric.sign_message(self._key, stamp.encode())
        values = b64encode(self.public_key).decode(), b64encode(signature).decode(), stamp
        return dict(zip(AUTH_HEADERS, values, strict=True))


def is_signed(public_key: bytes, stamp: str, signature: bytes) -> bool:
    key = asymmetric.bytes_to_public_key(public_key)
    return asymmetric.verify_signature(key, stamp.encode(), signature)
