"""What an edge and the global server share: a strategy, run from one saved state to the next."""

from dataclasses import dataclass

from clients.seeds import derive
from edge.messages import Reply, RoundRequest, Send
from edge.round import RoundOptions, RoundResult, evaluation_round, run_round
from fl_app.config.schema import Strategy
from fl_app.experiment.builders import build_strategy
from fl_app.experiment.runtime import Runtime
from fl_app.experiment.topology import Layout
from strategies import registry
from strategies.state import Memory

_UNFILTERED = Strategy(name="fedavg")


@dataclass(frozen=True)
class Tier:
    runtime: Runtime
    layout: Layout
    edge: int | None = None
    """None is the global server."""
    quorum: int = 1
    secret: int | None = None
    """Seeds sampling and the strategy where clients, who know the config, must not foresee them."""

    def run_round(self, offer: RoundRequest, send: Send, state: bytes) -> tuple[RoundResult, bytes]:
        """The strategy is built anew from `state`, so a resumed run cannot differ from a whole."""
        rng = derive(self._seed, "strategy", *self._place(offer))
        context = self.runtime.context(offer, rng, self._seed)
        strategy = build_strategy(self._section, context, self._malicious)
        memory = Memory(strategy, state)
        return run_round(strategy, offer, send, self._options(offer)), memory.save()

    def evaluate(self, offer: RoundRequest, send: Send) -> Reply:
        return evaluation_round(offer, send, self._options(offer))

    @property
    def _seed(self) -> int:
        return self.secret or self.runtime.config.seed

    @property
    def _is_over_edges(self) -> bool:
        return self.edge is None and bool(self.layout.edges)

    @property
    def _malicious(self) -> frozenset[int]:
        return self.layout.compromised if self._is_over_edges else self.layout.attackers

    @property
    def _section(self) -> Strategy:
        config = self.runtime.config
        section = config.server if self.edge is None else config.edge
        return section if section and self.edge not in self.layout.compromised else _UNFILTERED

    def _place(self, offer: RoundRequest) -> tuple[int, int]:
        return offer.step, 0 if self.edge is None else self.edge + 1

    def _options(self, offer: RoundRequest) -> RoundOptions:
        config = self.runtime.config
        has_oracle = any(stage.name == "oracle" for stage in self._section.stages)
        return RoundOptions(
            rng=derive(self._seed, "sampling", *self._place(offer)),
            participation=1.0 if self._is_over_edges else config.topology.participation,
            quorum=self.quorum,
            left_out=self._malicious if has_oracle else frozenset(),
            edge_sizes=self._edge_sizes() if self._is_over_edges else None,
        )

    def _edge_sizes(self) -> dict[int, int] | None:
        section = self.runtime.config.edge
        kinds = [registry.strategy_class(stage.name) for stage in section.stages] if section else []
        if any(getattr(kind, "counts_clients", False) for kind in kinds):
            return {edge: len(members) for edge, members in enumerate(self.layout.edges)}
        return None
