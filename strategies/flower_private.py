"""Every use of a name that Flower does not export. After an upgrade of Flower, look here first."""

import threading
from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from queue import Empty
from typing import Any, cast
from uuid import uuid4

from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.app import Context, Message, MetricRecord, RecordDict
from flwr.app.message import make_message
from flwr.clientapp import ClientApp
from flwr.common import (
    EvaluateIns,
    FitIns,
    GetParametersIns,
    MessageTypeLegacy,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.common.constant import SUPERLINK_NODE_ID, TIMESTAMP_HEADER
from flwr.common.serde import (
    message_from_proto,
    message_to_proto,
    recorddict_from_proto,
    recorddict_to_proto,
)
from flwr.compat.common import recorddict_compat as compat
from flwr.proto import fleet_pb2 as fleet
from flwr.proto import message_pb2 as wire
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.proto.recorddict_pb2 import RecordDict as RecordDictProto
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy.fedopt import FedOpt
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
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity
from google.protobuf.message import DecodeError

from strategies.arrays import Weights, pack
from strategies.metrics import EXAMPLES

__all__ = [
    "SUPERLINK_NODE_ID",
    "DecodeError",
    "FedOpt",
    "Node",
    "Run",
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

_pushed, _replied = threading.Event(), threading.Condition()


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


def records_to_bytes(records: RecordDict) -> bytes:
    return recorddict_to_proto(records).SerializeToString()


def records_from(body: bytes) -> RecordDict:
    return recorddict_from_proto(RecordDictProto.FromString(body))


def uses_client_fn(app: ClientApp) -> bool:
    """Whether it wraps a NumPyClient or a Client, which predate Flower's Message API."""
    return app._call is not None


def can_evaluate(app: ClientApp) -> bool:
    return uses_client_fn(app) or "evaluate.default" in app._registered_funcs


def call_legacy(
    app: ClientApp, kind: str, model: Weights, settings: dict[str, Any], context: Context
) -> Message:
    """Ask a `client_fn` app to train or evaluate, and word its answer as a newer app would."""
    parameters, content = ndarrays_to_parameters(list(model.values())), RecordDict()
    if kind == "train":
        asked = compat.fitins_to_recorddict(FitIns(parameters, settings), keep_input=True)
    else:
        asked = compat.evaluateins_to_recorddict(EvaluateIns(parameters, settings), keep_input=True)
    if (answer := app(with_id(Message(asked, context.node_id, kind)), context)).has_error():
        return answer
    result: Any
    if kind == "train":
        result = compat.recorddict_to_fitres(answer.content, keep_input=True)
        arrays = parameters_to_ndarrays(result.parameters)
        content["arrays"], metrics = pack(dict(zip(model, arrays, strict=True))), result.metrics
    else:
        result = compat.recorddict_to_evaluateres(answer.content)
        metrics = {"loss": result.loss, **result.metrics}
    numbers = {k: float(v) for k, v in metrics.items() if isinstance(v, int | float)}
    content["metrics"] = MetricRecord({**numbers, EXAMPLES: result.num_examples})
    answer.content = content
    return answer


def legacy_parameters(app: ClientApp, context: Context) -> Weights:
    allow_messages()
    asked = compat.getparametersins_to_recorddict(GetParametersIns({}))
    answer = app(
        with_id(Message(asked, context.node_id, MessageTypeLegacy.GET_PARAMETERS)), context
    )
    result = compat.recorddict_to_getparametersres(answer.content, keep_input=True)
    return {str(n): values for n, values in enumerate(parameters_to_ndarrays(result.parameters))}


def pool_size(resources: dict[str, float]) -> int:
    from flwr.simulation.ray_transport.ray_actor import pool_size_from_resources

    return pool_size_from_resources(resources)


def run_engine(server: ServerApp, client: ClientApp, resources: dict[str, float]) -> None:
    """Flower's simulation engine, as `flwr run` starts it, but with no SuperLink on a port.

    Its loops look for messages ten times a second. Here each is woken as soon as there is one.
    """
    from flwr.common import EventType
    from flwr.server.superlink.fleet.vce import vce_api
    from flwr.simulation.run_simulation import _run_simulation

    def hand_out(state: Any, queue: Any, nodes: Iterable[int], stop: threading.Event) -> None:
        while not stop.is_set():
            _pushed.clear()
            found = [m for node in nodes for m in state.get_message_ins(node_id=node, limit=None)]
            for message in found:
                queue.put(message)
            _pushed.wait(0.1)

    def take_in(state: Any, queue: Any, stop: threading.Event) -> None:
        while not stop.is_set():
            with suppress(Empty):
                reply = queue.get(timeout=1)
                with _replied:
                    state.store_message_res(reply)
                    _replied.notify_all()

    vars(vce_api).update(add_messages_to_queue=hand_out, put_message_into_state=take_in)
    _run_simulation(
        num_supernodes=1,
        exit_event=EventType.PYTHON_API_RUN_SIMULATION_LEAVE,
        client_app=client,
        server_app=server,
        backend_config={"client_resources": dict(resources)},
    )


def wake_engine() -> None:
    _pushed.set()


def wait_for_replies(grid: Grid, ids: list[str]) -> list[Message]:
    """Those that are there, or none after a short wait. Only `run_engine` cuts that short."""
    with _replied:
        if not (replies := list(grid.pull_messages(ids))):
            _replied.wait(0.02)
    return replies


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
    state.claim_task(task := state.run_ids[run].run.primary_task_id)
    state.activate_task(task)
    del state.task_token_store[task]  # which would expire without a ServerApp's heartbeats
    return app, state, run


class Signer:
    """Proves to a SuperLink that a call comes from the holder of this OpenSSH key."""

    def __init__(self, key: bytes) -> None:
        self._key = cast(Any, load_ssh_private_key(key, password=None))
        self.public_key = asymmetric.public_key_to_bytes(self._key.public_key())

    def headers(self, now: datetime) -> dict[str, str]:
        signature = asymmetric.sign_message(self._key, (stamp := now.isoformat()).encode())
        values = b64encode(self.public_key).decode(), b64encode(signature).decode(), stamp
        return dict(zip(AUTH_HEADERS, values, strict=True))


def is_signed(public_key: bytes, stamp: str, signature: bytes) -> bool:
    key = asymmetric.bytes_to_public_key(public_key)
    return asymmetric.verify_signature(key, stamp.encode(), signature)
