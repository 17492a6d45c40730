"""The clients that one process runs: one in deployment, and many at once in simulation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MethodType, UnionType
from typing import Any, get_args

from safetensors.numpy import save

from clients.attacks.base import Attack
from clients.data.examples import Examples
from clients.specs import InputSpec
from clients.training.client import HOOKS, Client
from clients.training.context import ClientContext
from clients.training.jobs import Placed
from clients.training.trainer import stacks_of
from edge.messages import Reply, RoundRequest
from fl_app.errors import RunError
from fl_app.experiment.runtime import Runtime
from fl_app.tiers.flower_client import answer_as_app
from fl_app.tiers.local_evaluation import local_tests
from fl_app.tiers.own_client import job_for, new_client
from strategies.metrics import EXAMPLES
from strategies.plugins import describe
from strategies.state import Memory

States = dict[str, bytes]
"""What each participant remembers between rounds, under keys such as `client-3`."""
Answer = Callable[[Sequence[RoundRequest], States], dict[int, Reply]]

_LENT: dict[str, type | UnionType] = {
    "context": ClientContext,
    "honest": Client,
    "spec": get_args(InputSpec)[0],
    **dict.fromkeys(HOOKS, MethodType),
}
"""What Hedgerow sets on a client or an attack in each round, by name and type."""


@dataclass(frozen=True)
class LocalClient:
    runtime: Runtime
    examples: Examples
    node_config: Mapping[str, Any] = field(default_factory=dict)
    """For a ClientApp."""
    attack: Callable[[], Attack] | None = None
    """Builds the attack that takes over part of its training."""
    local_test: Examples | None = None

    @cached_property
    def resident(self) -> Placed:
        return self.runtime.place(self.examples)


def answer_as_clients(
    runtime: Runtime,
    clients: Mapping[int, LocalClient],
    requests: Sequence[RoundRequest],
    states: States,
) -> dict[int, Reply]:
    replies: dict[int, Reply] = {}
    for request in requests:
        if request.kind == "final":
            replies |= _test(runtime, clients, request, states)
        elif runtime.app:
            for n in request.nodes:
                replies[n] = answer_as_app(runtime, n, clients[n].node_config, request, states)
        else:
            replies |= _train(runtime, clients, request, states)
    return replies


def recall(owner: Client, saved: bytes, *, fresh_generators: bool = False) -> Memory:
    return Memory(
        owner, saved, lent=_LENT, allows_constants=True, fresh_generators=fresh_generators
    )


def _test(
    runtime: Runtime, clients: Mapping[int, LocalClient], request: RoundRequest, states: States
) -> dict[int, Reply]:
    """Reply with figures only. A personal model stays in its client's state."""
    tests = {n: test for n in request.nodes if (test := clients[n].local_test)}
    figures: dict[int, dict[str, float]] = {n: {} for n in request.nodes}
    tested = list(tests)
    stack_size = runtime.stack_size if tests else 1
    for stack in stacks_of([len(clients[n].examples) for n in tested], stack_size):
        nodes = [tested[position] for position in stack]
        training = {n: clients[n].resident for n in nodes}
        held_out = {n: runtime.place(tests[n]) for n in nodes}
        scores, personal = local_tests(runtime, request, training, held_out)
        figures |= {n: scores[n] | {"local_test": len(tests[n])} for n in nodes}
        if request.settings.get("keep", True):
            states |= {f"personal-{n}": save(model) for n, model in personal.items()}
    for n in request.nodes:
        if clients[n].examples:
            figures[n]["examples"] = len(clients[n].examples)
    return {n: Reply(metrics=own) for n, own in figures.items()}


def _train(
    runtime: Runtime, clients: Mapping[int, LocalClient], request: RoundRequest, states: States
) -> dict[int, Reply]:
    config, jobs = runtime.config, []
    memories: list[dict[str, Memory]] = []
    for node in request.nodes:
        client, method, owners = clients[node], None, {}
        if config.client or client.attack:
            owners[f"client-{node}"] = method = new_client(runtime)
        if method and client.attack:
            owners[f"attacker-{node}"] = client.attack().take_over(method)
        memories.append(
            {
                key: recall(owner, states.get(key, b""), fresh_generators=runtime.is_real)
                for key, owner in owners.items()
            }
        )
        rng = runtime.rng("batches", request.step, node)
        jobs.append(job_for(runtime, client.resident, rng, node, method))

    replies = {}
    for position, result in runtime.trainer.train(request.model, jobs, runtime.recipe(request)):
        node = request.nodes[position]
        if isinstance(result, Exception) and clients[node].attack:
            raise RunError(f"the attack failed: {describe(result)}") from result
        if isinstance(result, Exception):
            replies[node] = Reply(error=describe(result), error_type=type(result).__name__)
            continue
        states |= {key: memory.save() for key, memory in memories[position].items()}
        metrics = {EXAMPLES: len(clients[node].examples)} | result.metrics
        replies[node] = Reply(model=result.weights, metrics=metrics)
    return replies
