"""What joining was worth to a client: three models, measured on examples that it held out."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from clients.training.jobs import Placed, Recipe
from edge.messages import RoundRequest
from fl_app.experiment.runtime import Runtime
from fl_app.runs.clients_table import ACCURACIES
from fl_app.runs.folder import BIAS
from fl_app.tiers.own_client import job_for, new_client
from strategies.arrays import Weights, cast_like, weighted_mean
from strategies.logits import finite

Models = dict[int, Weights]

_OWN = 0.75
"""The fine-tuned weights' share in a personal model. The published ones curb overfitting."""
_SETTLING = 0.2
"""The last quarter runs at this share of the rate, since one site's last steps are mostly noise."""


def local_tests(
    runtime: Runtime,
    request: RoundRequest,
    training: Mapping[int, Placed],
    tests: Mapping[int, Placed],
) -> tuple[dict[int, dict[str, float]], Models]:
    """Each client's figures, and its personal model, whose calibration is under `BIAS`."""
    published = request.model | {BIAS: np.array(request.settings["bias"], np.float32)}
    none = {BIAS: np.zeros_like(published[BIAS])}

    def accuracy(model: Weights, examples: Placed) -> float:
        [logits] = runtime.trainer.logits([{k: model[k] for k in request.model}], examples)
        predicted = (finite(logits) + model[BIAS]).argmax(axis=1)
        return float(np.mean(predicted == examples.labels.cpu().numpy()))

    personal = {}
    for node, tuned in _trained(runtime, request.model, training, "fine-tuning").items():
        blend = cast_like(weighted_mean([tuned | none, published], [_OWN, 1 - _OWN]), published)
        # Fine-tuning that does harm even on its own examples has gone wrong.
        is_sound = accuracy(blend, training[node]) >= accuracy(published, training[node])
        personal[node] = blend if is_sound else published
    alone, figures = _trained(runtime, request.first_model, training, "alone"), {}
    for node, test in tests.items():
        models = published, personal.get(node), alone[node] | none if node in alone else None
        pairs = zip(ACCURACIES, models, strict=True)
        figures[node] = {name: accuracy(model, test) for name, model in pairs if model}
    return figures, personal


def _trained(
    runtime: Runtime,
    start: Weights,
    examples: Mapping[int, Placed],
    purpose: str,
) -> Models:
    """From `start`, with no other client's help. One whose training fails is left out."""
    config, models = runtime.config, dict.fromkeys(examples, start)
    jobs = {}
    for node, own in examples.items():
        method = new_client(runtime) if config.client else None
        jobs[node] = job_for(runtime, own, runtime.rng(purpose, node), node, method)
    for position, recipe in enumerate(_recipes(runtime)):
        # Clients train as one stack only while they have the same weights.
        for nodes in [[node] for node in models] if position else [list(models)]:
            for n, result in runtime.trainer.train(
                models[nodes[0]], [jobs[n] for n in nodes], recipe
            ):
                if isinstance(result, Exception):
                    del models[nodes[n]]
                else:
                    models[nodes[n]] = result.weights
    return models


def _recipes(runtime: Runtime) -> list[Recipe]:
    """As much training as a client does that takes part in every round."""
    config, first = runtime.config, runtime.recipe(RoundRequest(round=1, nodes=[]))
    total = config.rounds * config.topology.edge_rounds
    spans = [(first.lr, total - total // 4), (first.lr * _SETTLING, total // 4)]
    if config.client:  # which may count on being called once a round
        rates = (lr for lr, count in spans for _ in range(count))
        return [replace(first, lr=lr, round=number) for number, lr in enumerate(rates, 1)]
    return [
        replace(
            first, lr=lr, epochs=first.epochs * count, steps=first.steps and first.steps * count
        )
        for lr, count in spans
        if count
    ]
