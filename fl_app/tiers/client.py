"""The clients that one process runs: one in deployment, and many at once in simulation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from clients.data.examples import Examples
from clients.seeds import derive
from clients.training.jobs import Job
from edge.messages import Reply, RoundRequest
from fl_app.experiment.runtime import Runtime
from strategies.plugins import describe
from strategies.updates import EXAMPLES


@dataclass(frozen=True)
class LocalClient:
    runtime: Runtime
    examples: Examples

    @cached_property
    def resident(self) -> tuple[Tensor, Tensor]:
        place = self.runtime.trainer.place
        return place(self.examples.inputs), place(self.examples.labels)


def answer_as_clients(
    runtime: Runtime, clients: Mapping[int, LocalClient], requests: Sequence[RoundRequest]
) -> dict[int, Reply]:
    replies = {}
    for request in requests:
        seed, nodes = runtime.config.seed, request.nodes
        jobs = [Job(*clients[n].resident, derive(seed, "batches", request.step, n)) for n in nodes]
        for position, result in runtime.trainer.train(request.model, jobs, runtime.recipe(request)):
            node = nodes[position]
            if isinstance(result, Exception):
                replies[node] = Reply(error=describe(result))
            else:
                replies[node] = Reply(model=result, metrics={EXAMPLES: len(clients[node].examples)})
    return replies
