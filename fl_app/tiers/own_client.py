"""Builds a user's `Client`, and makes the job in which it trains."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from clients.seeds import seed_from_system
from clients.training.client import Client
from clients.training.jobs import Job, Placed
from fl_app.experiment.builders import build_client
from fl_app.experiment.runtime import Runtime


def new_client(runtime: Runtime) -> Client:
    runtime.refresh_generators()  # since its constructor may draw from them
    return build_client(runtime.config)


def job_for(
    runtime: Runtime, examples: Placed, rng: np.random.Generator, node: int, method: Client | None
) -> Job:
    if method is not None and runtime.is_real:
        method = _SeededBySystem(method)
    return Job(examples, rng, client=node, method=method)


class _SeededBySystem(Client):
    """The trainer seeds the global generators with 32 bits, which are too few to hide noise."""

    def __init__(self, method: Client) -> None:
        self.method = method

    def train(self, model: Any) -> Mapping[str, float] | None:
        self.method.context = self.context
        seed_from_system()
        return self.method.train(model)
