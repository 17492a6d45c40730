"""What joining was worth to a client: three models, measured on examples that it held out."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from clients.seeds import derive
from clients.training.jobs import Job, Placed, Recipe
from edge.messages import RoundRequest
from fl_app.experiment.builders import build_client
from fl_app.experiment.runtime import Runtime
from fl_app.runs.clients_table import ACCURACIES
from strategies.arrays import Vector, Weights, cast_like, weighted_mean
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
    """Each client's figures, and its personal model."""
    trainer = runtime.trainer
    tuned = _trained(runtime, request.model, training, "fine-tuning")
    personal = {
        node: cast_like(weighted_mean([model, request.model], [_OWN, 1 - _OWN]), model)
        for node, model in tuned.items()
    }
    alone = _trained(runtime, request.first_model, training, "alone")
    bias, figures = np.array(request.settings["bias"], np.float32), {}
    for node, test in tests.items():
        models: list[tuple[Weights | None, Vector | float]] = [
            (request.model, bias),
            (personal.get(node), 0.0),
            (alone.get(node), 0.0),
        ]
        labels = test.labels.cpu().numpy()
        figures[node] = {
            name: float(
                np.mean((finite(trainer.logits([model], test)[0]) + shift).argmax(1) == labels)
            )
            for name, (model, shift) in zip(ACCURACIES, models, strict=True)
            if model
        }
    return figures, personal


def _trained(
    runtime: Runtime,
    start: Weights,
    examples: Mapping[int, Placed],
    purpose: str,
) -> Models:
    """From `start`, with no other client's help. One whose training fails is left out."""
    config, models = runtime.config, dict.fromkeys(examples, start)
    jobs = {
        node: Job(
            own,
            derive(config.seed, purpose, node),
            node,
            build_client(config) if config.client else None,
        )
        for node, own in examples.items()
    }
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
