"""What joining was worth to a client: three models, measured on examples that it held out."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from clients.training.jobs import Placed, Recipe
from edge.messages import RoundRequest
from fl_app.experiment.runtime import Runtime
from fl_app.runs.folder import BIAS
from fl_app.tiers.own_client import job_for, new_client
from strategies.arrays import Weights, cast_like, weighted_mean
from strategies.logits import finite

Models = dict[int, Weights]

_FINE_TUNED_SHARE = 0.75
"""A personal model is this much fine-tuned. The rest is the published one, against overfitting."""
_FINAL_LR_FACTOR = 0.2
"""Lowers the rate in the last quarter of training, since one site's last steps are mostly noise."""


def local_tests(
    runtime: Runtime,
    request: RoundRequest,
    training: Mapping[int, Placed],
    tests: Mapping[int, Placed],
) -> tuple[dict[int, dict[str, float]], Models]:
    """Each client's figures, and its personal model, whose calibration is under `BIAS`."""
    published = request.model | {BIAS: np.array(request.settings["bias"], np.float32)}
    no_bias = {BIAS: np.zeros_like(published[BIAS])}

    def score(model: Weights, examples: Placed) -> float:
        [outputs] = runtime.trainer.logits([{k: model[k] for k in request.model}], examples)
        return runtime.task.score(finite(outputs) + model[BIAS], examples.labels.cpu().numpy())

    personal = {}
    shares = [_FINE_TUNED_SHARE, 1 - _FINE_TUNED_SHARE]
    for node, tuned in _trained(runtime, request.model, training, "fine-tuning").items():
        blend = cast_like(weighted_mean([tuned | no_bias, published], shares), published)
        # Fine-tuning that does harm even on its own examples has gone wrong.
        is_sound = score(blend, training[node]) >= score(published, training[node])
        personal[node] = blend if is_sound else published
    alone = _trained(runtime, request.first_model, training, "alone")
    alone = {node: model | no_bias for node, model in alone.items()}
    figures = {}
    for node, test in tests.items():
        models = published, personal.get(node), alone.get(node)
        pairs = zip(runtime.task.metrics.local, models, strict=True)
        figures[node] = {key: score(model, test) for key, model in pairs if model}
    return figures, personal


def _trained(
    runtime: Runtime,
    start: Weights,
    examples: Mapping[int, Placed],
    purpose: str,
) -> Models:
    """Train each client alone from `start`. A client whose training fails is left out."""
    config, models = runtime.config, dict.fromkeys(examples, start)
    jobs = {}
    for node, own in examples.items():
        method = new_client(runtime) if config.client else None
        jobs[node] = job_for(runtime, own, runtime.rng(purpose, node), node, method)
    for position, recipe in enumerate(_recipes(runtime)):
        # Clients train as one stack only while they have the same weights.
        groups = [list(models)] if position == 0 else [[node] for node in models]
        for nodes in groups:
            weights, group_jobs = models[nodes[0]], [jobs[node] for node in nodes]
            for n, result in runtime.trainer.train(weights, group_jobs, recipe):
                if isinstance(result, Exception):
                    del models[nodes[n]]
                else:
                    models[nodes[n]] = result.weights
    return models


def _recipes(runtime: Runtime) -> list[Recipe]:
    """As much training as a client does that takes part in every round."""
    config, first = runtime.config, runtime.recipe(RoundRequest(round=1, nodes=[]))
    total = config.rounds * config.topology.edge_rounds
    spans = [(first.lr, total - total // 4), (first.lr * _FINAL_LR_FACTOR, total // 4)]
    if config.client:  # a user's own client may count on being called once a round
        rates = (lr for lr, count in spans for _ in range(count))
        return [replace(first, lr=lr, round=number) for number, lr in enumerate(rates, 1)]
    return [
        replace(
            first, lr=lr, epochs=first.epochs * count, steps=first.steps and first.steps * count
        )
        for lr, count in spans
        if count
    ]
