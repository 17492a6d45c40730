"""The names that running a user's ClientApp needs, and that Flower does not export."""

from typing import Any

from flwr.app import Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import (
    EvaluateIns,
    FitIns,
    GetParametersIns,
    MessageTypeLegacy,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.common.serde import (
    recorddict_from_proto,
    recorddict_to_proto,
)
from flwr.compat.common import recorddict_compat as compat
from flwr.proto.recorddict_pb2 import RecordDict as RecordDictProto

from strategies.arrays import Weights, pack
from strategies.flower_private import allow_messages, with_id
from strategies.metrics import EXAMPLES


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
