"""Runs a user's Flower ClientApp, as it is, as one client."""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from torch import nn

from clients.memory import is_out_of_memory
from clients.training.plain import all_seeded, weights_of
from edge.messages import Reply, RoundRequest
from fl_app.errors import InputError
from fl_app.experiment.builders import build_model
from fl_app.experiment.runtime import Runtime
from fl_app.tiers import flower_private as private
from strategies.arrays import Weights, pack, unpack
from strategies.flower_adapter import NodeList, instructions_in
from strategies.flower_private import allow_messages, with_id
from strategies.plugins import describe, load_reference
from strategies.updates import UnusableReplyError, metrics_in, model_in

_ENOUGH_NODES = 1000
"""So that no ServerApp waits for more."""


def answer_as_app(
    runtime: Runtime,
    node: int,
    node_config: Mapping[str, Any],
    request: RoundRequest,
    states: dict[str, bytes],
) -> Reply:
    key, is_training = f"client-{node}", request.kind == "train"
    context = _context(runtime, node, node_config, private.records_from(states.get(key, b"")))
    settings = {
        **context.run_config,
        "lr": runtime.recipe(request).lr,
        "server-round": request.step,
    }
    rng = runtime.rng(f"app {request.kind}", request.step, node)
    try:
        with all_seeded(int(rng.integers(2**62))):
            runtime.refresh_generators()
            answer = _call(
                runtime, request.kind, request.model, settings | request.settings, context
            )
        if answer.has_error():
            return Reply(error=answer.error.reason)
        model = model_in(answer) if is_training else None
        if model and any(values.dtype.kind not in "biuf" for values in model.values()):
            return Reply(error="sent arrays that are not numbers")
    except UnusableReplyError as error:
        return Reply(error=str(error))
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return Reply(error=describe(error), error_type=type(error).__name__)
    states[key] = private.records_to_bytes(context.state)
    return Reply(model=model, metrics=metrics_in(answer))


def first_model(runtime: Runtime) -> Weights:
    """The weights that a run starts from: those of `model:`, or else the Flower app's own."""
    config = runtime.config
    if runtime.task.has_data:
        return runtime.trainer.initial_weights
    assert config.client and runtime.app
    context = _context(runtime, 0, {}, RecordDict())
    try:
        with all_seeded(runtime.model_parts.builder.seed):
            if config.model:
                return _as_weights(build_model(config.model, (), 0))
            if private.uses_client_fn(runtime.app):
                model = private.legacy_parameters(runtime.app, context)
            elif reference := config.client.options["server_app"]:
                model = _first_sent(load_reference(reference), context)
            else:
                settings = {**context.run_config, "lr": config.training.lr, "server-round": 0}
                model = model_in(_call(runtime, "train", {}, settings, context))
        if not model:
            raise ValueError("the app gave no arrays")
    except Exception as error:
        raise InputError(
            f"model: there is no first model ({describe(error)}). Name the model's class there, "
            "or a function that returns its arrays"
        ) from error
    return model


def _context(
    runtime: Runtime, node: int, node_config: Mapping[str, Any], state: RecordDict
) -> Context:
    config = runtime.config
    assert config.client
    partition = {"partition-id": node, "num-partitions": config.topology.clients}
    return Context(
        1, node, partition | dict(node_config), state, dict(config.client.options["run_config"])
    )


def _call(
    runtime: Runtime, kind: str, model: Weights, settings: dict[str, Any], context: Context
) -> Message:
    assert runtime.app
    allow_messages()
    if private.uses_client_fn(runtime.app):
        return private.call_legacy(runtime.app, kind, model, settings, context)
    content = RecordDict({"arrays": pack(model), "config": ConfigRecord(settings)})
    return runtime.app(with_id(Message(content, context.node_id, kind)), context)


def _as_weights(made: Any) -> Weights:
    if isinstance(made, nn.Module):
        return weights_of(made)
    if isinstance(made, list):
        return {str(position): values for position, values in enumerate(made)}
    return unpack(made) if isinstance(made, ArrayRecord) else dict(made)


def _first_sent(server_app: Any, context: Context) -> Weights:
    """Run a ServerApp up to its first message, which holds the model that it starts from."""

    class Sent(BaseException):
        """Not an `Exception`, so that the app cannot catch it by accident."""

    class Listener(NodeList):
        def _refuse(self, messages: Iterable[Message], **keywords: Any) -> NoReturn:
            raise Sent(instructions_in(messages)[0].model)

        push_messages = send_and_receive = _refuse

    allow_messages()
    try:
        server_app(Listener(range(_ENOUGH_NODES)), context)
    except Sent as sent:
        return sent.args[0]
    return {}
