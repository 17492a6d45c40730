"""The simulated edges and clients, as the global server reaches them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from clients.training.trainer import stacks_of
from edge.messages import Envelope, Reply, RoundRequest
from fl_app.experiment.hierarchy import Hierarchy
from fl_app.experiment.runtime import Runtime, use_threads
from fl_app.experiment.threads import thread_count
from fl_app.simulation.worker import answer_as_simulated_edge
from fl_app.tiers.adversary import Adversary
from fl_app.tiers.client import States
from fl_app.tiers.tier import Tier

Dispatch = Callable[[Sequence[Envelope]], list[Envelope]]


class SimulatedNodes:
    """An edge and its clients run on one worker, unless there are workers to spare.

    Then the edges run in this process, and their clients are dealt out in the very stacks that one
    worker would have trained, so that the result stays the same.
    """

    are_simulated = True

    def __init__(
        self, dispatch: Dispatch, hierarchy: Hierarchy, clients: Adversary, workers: int
    ) -> None:
        self.dispatch, self.workers = dispatch, workers
        self.hierarchy, self.clients = hierarchy, clients
        self.ids = list(range(len(hierarchy.edges) or hierarchy.clients))
        self.devices: set[str] = set()
        self._edges: dict[int, Tier] = {}

    def send(self, requests: Sequence[RoundRequest], states: States) -> dict[int, Reply]:
        if not self.hierarchy.edges:
            return self._ask_clients(requests, states)
        each = [replace(request, nodes=[node]) for request in requests for node in request.nodes]
        if self.workers <= len(self.hierarchy.edges) or not self._can_spread():
            return self._ask([[request] for request in each], states, is_for_clients=False)
        threads = thread_count(self.clients.config)
        with ThreadPoolExecutor(len(each), initializer=use_threads, initargs=(threads,)) as pool:
            replies = pool.map(partial(self._run_edge_here, states=states), each)
            return {request.nodes[0]: reply for request, reply in zip(each, replies, strict=True)}

    def _can_spread(self) -> bool:
        """Whether any edge has more than one stack of clients to deal out."""
        return max(map(len, self.hierarchy.edges)) > self.clients.runtime.stack_size

    def _run_edge_here(self, request: RoundRequest, states: States) -> Reply:
        [edge], server = request.nodes, self.clients.runtime
        if edge not in self._edges:
            # Edges run in threads, so each needs a model of its own to score on.
            runtime = Runtime(
                server.config, server.task, server.encoded_scoring, server.model_parts.base
            )
            self._edges[edge] = Tier(runtime, self.hierarchy, edge)
        return answer_as_simulated_edge(self._edges[edge], request, self._ask_clients, states)

    def _ask_clients(self, requests: Sequence[RoundRequest], states: States) -> dict[int, Reply]:
        # Colluders must see every honest update, so they forge here and not in the batches.
        return self.clients.answer(
            requests,
            states,
            lambda work, _: self._ask(self._deal(work), states, is_for_clients=True),
        )

    def _ask(
        self, batches: list[list[RoundRequest]], states: States, *, is_for_clients: bool
    ) -> dict[int, Reply]:
        envelopes = []
        for batch in batches:
            nodes = [node for request in batch for node in request.nodes]
            clients = nodes if is_for_clients else self.hierarchy.edges[nodes[0]]
            keys = [f"{role}-{client}" for role in ("client", "attacker") for client in clients]
            if not is_for_clients:
                keys.append(f"edge-{nodes[0]}")
            own = {key: states[key] for key in keys if states.get(key)}
            envelopes.append(Envelope(requests=batch, states=own, is_for_clients=is_for_clients))
        replies: dict[int, Reply] = {}
        for result in self.dispatch(envelopes):
            replies |= result.replies
            states |= result.states
            self.devices.add(result.device)
        return replies

    def _deal(self, requests: Sequence[RoundRequest]) -> list[list[RoundRequest]]:
        """A batch for each worker. The largest stack left goes to the batch with the least work."""
        honest, size = self.clients.honest, self.clients.runtime.stack_size
        has_fixed_steps = self.clients.config.training.steps is not None
        stacks = []
        for number, request in enumerate(requests):
            counts = [len(honest[node].examples) for node in request.nodes]
            for stack in stacks_of(counts, size):
                work = len(stack) if has_fixed_steps else sum(max(1, counts[n]) for n in stack)
                stacks.append((work, number, [request.nodes[n] for n in stack]))
        batches: list[list[tuple[int, list[int]]]] = [[] for _ in range(self.workers)]
        loads = [0] * self.workers
        for work, number, nodes in sorted(stacks, key=lambda stack: -stack[0]):
            lightest = loads.index(min(loads))
            batch = batches[lightest]
            loads[lightest] += work
            # Clients that train one by one can share a request, and so one copy of the model.
            same_request = next((own for n, own in batch if n == number and size == 1), None)
            if same_request is None:
                batch.append((number, nodes))
            else:
                same_request.extend(nodes)
        return [
            [replace(requests[n], nodes=nodes) for n, nodes in each] for each in batches if each
        ]
