"""From a round's result to the model that training goes on from, and the one that is published."""

from dataclasses import replace
from typing import Any

from edge.messages import RoundRequest
from fl_app.experiment.runtime import Runtime
from fl_app.runs.folder import Checkpoint
from strategies.arrays import Weights, cast_like, weighted_mean
from strategies.floor import Floor
from strategies.state import Memory


def adopt(
    runtime: Runtime, checkpoint: Checkpoint, initial: Weights
) -> tuple[Checkpoint, dict[str, Any]]:
    """Average the round's model with the earlier ones, and hold the result to the floor.

    `checkpoint` has the round's model and the last round's average. The facts that come back with
    the new checkpoint say what the floor did.
    """
    config, model = runtime.config, checkpoint.model
    if past := config.weight_averaging:
        mean = weighted_mean([checkpoint.average or model, model], [past, 1 - past])
        checkpoint = replace(checkpoint, average=cast_like(mean, model))
    if not config.floor:
        return checkpoint, {}

    number = checkpoint.round
    request = RoundRequest(round=number, step=number, nodes=[], model=model)
    context = runtime.context(request, runtime.rng("floor", number))
    floor = Floor(context, runtime.folds, calibrates=config.calibrate)
    memory = Memory(floor, checkpoint.states.get("floor", b""))
    choice = floor.choose(number, initial, checkpoint.average or model)
    states = checkpoint.states | {"floor": memory.save()}
    checkpoint = replace(checkpoint, states=states, stand_in=choice.stand_in or {})
    if choice.back_to:
        checkpoint = replace(checkpoint, model=choice.back_to, average={})
    return checkpoint, {"published_round": choice.from_round, "went_back": bool(choice.back_to)}
