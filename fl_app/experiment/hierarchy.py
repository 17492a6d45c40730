"""Who sits under which edge, and who attacks. No strategy is told who attacks."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from clients.data.examples import Examples
from clients.seeds import derive
from fl_app.config.schema import Config


class Hierarchy(BaseModel, frozen=True):
    clients: int
    edges: list[list[int]]
    attackers: frozenset[int] = frozenset()
    compromised: frozenset[int] = frozenset()
    names: dict[int, str] = {}
    """The clients' names, where the data or a deployment gives them."""
    edge_names: list[str] = []

    def name(self, edge: int | None, client: int | None) -> str:
        """The client's name or, if `client` is None, the edge's."""
        if client is not None:
            return self.names.get(client) or f"client {client}"
        return self.edge_names[edge or 0] if self.edge_names else f"edge {edge}"


def build_hierarchy(config: Config, shares: Sequence[Examples], classes: int) -> Hierarchy:
    topology, attack = config.topology, config.attack
    order = derive(config.seed, "edges").permutation(topology.clients).tolist()
    if topology.assignment == "by-class":
        order.sort(key=lambda client: _favourite_classes(shares[client], classes))
    groups = np.array_split(order, topology.edges) if topology.edges else []
    edges = [sorted(group.tolist()) for group in groups]
    if attack is None:
        return Hierarchy(clients=topology.clients, edges=edges)
    # The attackers are the first clients of a fixed order, so raising their share only adds more.
    if attack.placement == "random":
        order = derive(config.seed, "attackers").permutation(topology.clients).tolist()
    attackers = order[: share_of(topology.clients, attack.clients)]
    compromised = derive(config.seed, "compromised").permutation(len(edges)).tolist()
    compromised = compromised[: share_of(len(edges), attack.edges)]
    return Hierarchy(
        clients=topology.clients,
        edges=edges,
        attackers=frozenset(attackers).union(*(edges[edge] for edge in compromised)),
        compromised=frozenset(compromised),
    )


def share_of(count: int, share: float) -> int:
    """To the nearest whole number, but a share above zero is never nobody."""
    return min(count, max(1, math.floor(count * share + 0.5))) if share else 0


def _favourite_classes(share: Examples, classes: int) -> list[int]:
    counts = np.bincount(share.labels, minlength=classes)
    return np.flatnonzero(counts >= counts.max() / 2).tolist()
