"""What an edge and the global server share: a strategy, run from one saved state to the next."""

from dataclasses import dataclass

from clients.seeds import derive
from edge.messages import RoundRequest, Send
from edge.round import RoundOptions, RoundResult, run_round
from fl_app.config.schema import Strategy
from fl_app.experiment.runtime import Runtime
from fl_app.experiment.topology import Layout
from strategies import registry
from strategies.fedavg import Oracle
from strategies.state import Memory


@dataclass(frozen=True)
class Tier:
    runtime: Runtime
    layout: Layout
    edge: int | None = None
    """None is the global server."""
    quorum: int = 1

    def run_round(self, offer: RoundRequest, send: Send, state: bytes) -> tuple[RoundResult, bytes]:
        """The strategy is built anew from `state`, so a resumed run cannot differ from a whole."""
        config, layout = self.runtime.config, self.layout
        section = config.server if self.edge is None else config.edge
        if section is None or self.edge in layout.compromised:
            section = Strategy(name="fedavg")
        over_edges = self.edge is None and bool(layout.edges)
        malicious = layout.compromised if over_edges else layout.attackers
        place = (offer.step, 0 if self.edge is None else self.edge + 1)
        context = self.runtime.context(offer, derive(config.seed, "strategy", *place))
        attackers = malicious if section.true_attacker_count else None
        strategy = registry.create(section.name, section.options, context, attackers)
        memory = Memory(strategy, state)
        options = RoundOptions(
            rng=derive(config.seed, "sampling", *place),
            participation=1.0 if over_edges else config.topology.participation,
            quorum=self.quorum,
            left_out=malicious if type(strategy) is Oracle else frozenset(),
            edge_sizes=self._edge_sizes() if over_edges else None,
        )
        return run_round(strategy, offer, send, options), memory.save()

    def _edge_sizes(self) -> dict[int, int] | None:
        section = self.runtime.config.edge
        if section and getattr(registry.strategy_class(section.name), "counts_clients", False):
            return {edge: len(members) for edge, members in enumerate(self.layout.edges)}
        return None
