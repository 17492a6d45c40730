"""What an edge and the global server share: a strategy, run from one saved state to the next."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

from clients.seeds import seed_from_system
from clients.training.plain import seeded
from edge.messages import Reply, RoundRequest, Send
from edge.round import RoundOptions, RoundResult, evaluation_round, run_round
from fl_app.config.schema import Strategy
from fl_app.experiment.builders import build_strategy
from fl_app.experiment.hierarchy import Hierarchy
from fl_app.experiment.runtime import Runtime
from strategies import registry
from strategies.state import Memory

_UNFILTERED = Strategy(name="fedavg")


@dataclass(frozen=True)
class Tier:
    runtime: Runtime
    hierarchy: Hierarchy
    edge: int | None = None
    """None is the global server."""
    quorum: int = 1

    def run_round(self, offer: RoundRequest, send: Send, state: bytes) -> tuple[RoundResult, bytes]:
        """The strategy is built anew from `state`, so a resumed run cannot differ from a whole."""
        runtime = self.runtime
        with _unforeseeable(send) if runtime.is_real else nullcontext(send) as send:
            context = runtime.context(offer, runtime.rng("strategy", *self._place(offer)))
            strategy = build_strategy(self._section, context, self._malicious)
            memory = Memory(strategy, state, fresh_generators=runtime.is_real)
            return run_round(strategy, offer, send, self._options(offer)), memory.save()

    def evaluate(self, offer: RoundRequest, send: Send) -> Reply:
        return evaluation_round(offer, send, self._options(offer))

    @property
    def _is_over_edges(self) -> bool:
        return self.edge is None and bool(self.hierarchy.edges)

    @property
    def _malicious(self) -> frozenset[int]:
        return self.hierarchy.compromised if self._is_over_edges else self.hierarchy.attackers

    @property
    def _section(self) -> Strategy:
        config = self.runtime.config
        section = config.server if self.edge is None else config.edge
        return section if section and self.edge not in self.hierarchy.compromised else _UNFILTERED

    def _place(self, offer: RoundRequest) -> tuple[int, int]:
        return offer.step, 0 if self.edge is None else self.edge + 1

    def _options(self, offer: RoundRequest) -> RoundOptions:
        config = self.runtime.config
        has_oracle = any(stage.name == "oracle" for stage in self._section.stages)
        return RoundOptions(
            rng=self.runtime.rng("sampling", *self._place(offer)),
            participation=1.0 if self._is_over_edges else config.topology.participation,
            quorum=self.quorum,
            left_out=self._malicious if has_oracle else frozenset(),
            edge_sizes=self._edge_sizes() if self._is_over_edges else None,
        )

    def _edge_sizes(self) -> dict[int, int] | None:
        config = self.runtime.config
        stages = [*config.server.stages, *(config.edge.stages if config.edge else ())]
        kinds = [registry.strategy_class(stage.name) for stage in stages]
        if any(getattr(kind, "counts_clients", False) for kind in kinds):
            return {edge: len(members) for edge, members in enumerate(self.hierarchy.edges)}
        return None


@contextmanager
def _unforeseeable(send: Send) -> Iterator[Send]:
    """Keep the global generators seeded from the system while a real server's strategy runs.

    Another thread measures the last round's model under a fixed seed. `seeded` holds the lock
    that keeps it out. The `send` that this yields lets it in while the nodes are at work.
    """
    with ExitStack() as held:

        def take_generators() -> None:
            held.enter_context(seeded(0))
            seed_from_system()

        def send_and_take_back(requests: Sequence[RoundRequest]) -> dict[int, Reply]:
            held.close()
            replies = send(requests)
            take_generators()
            return replies

        take_generators()
        yield send_and_take_back
