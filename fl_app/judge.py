"""A strategy in its seat, at an edge or at the global server, from one saved state to the next."""

from collections.abc import Callable
from dataclasses import dataclass

from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid

from clients.seeds import derive
from edge.exchange import sample, sample_size
from edge.reply import edge_reply
from edge.round import RoundResult, Rules, run_round
from fl_app.config.schema import Strategy
from fl_app.layout import Layout
from fl_app.site import Site
from strategies import registry
from strategies.arrays import Weights, unpack
from strategies.fedavg import Oracle
from strategies.state import load_state, save_state


@dataclass(frozen=True)
class Turn:
    """When something happens: the global round, and the count of edge rounds so far."""

    number: int
    step: int


@dataclass(frozen=True)
class Judge:
    site: Site
    layout: Layout
    edge: int | None = None
    """None is the global server."""
    quorum: int = 1

    def play(
        self, grid: Grid, turn: Turn, model: Weights, state: bytes, settings: ConfigRecord | None
    ) -> tuple[RoundResult, bytes]:
        """The strategy is built anew from `state`, so a resumed run cannot differ from a whole."""
        config, layout = self.site.config, self.layout
        section = config.server if self.edge is None else config.edge
        if section is None or self.edge in layout.compromised:
            section = Strategy(name="fedavg")
        kind = registry.strategy_class(section.name)
        over_edges = self.edge is None and bool(layout.edges)
        malicious = layout.compromised if over_edges else layout.attackers
        participation = 1.0 if over_edges else config.topology.participation
        place = (turn.step, 0 if self.edge is None else self.edge + 1)
        nodes, attackers = sorted(grid.get_node_ids()), None
        if section.true_attacker_count:
            sampled = sample(nodes, participation, derive(config.seed, "sampling", *place))
            attackers = len(malicious.intersection(sampled))
        strategy = registry.create(
            kind,
            section.options,
            self.site.context(turn.number, turn.step, derive(config.seed, "strategy", *place)),
            senders=sample_size(len(nodes), participation),
            attackers=attackers,
        )
        if state:
            load_state(strategy, state, besides=registry.SET_EACH_ROUND)
        rules = Rules(
            parameters=self.site.trainer.parameters,
            rng=derive(config.seed, "sampling", *place),
            participation=participation,
            quorum=self.quorum,
            left_out=malicious if kind is Oracle else frozenset(),
            vote_caps=self._vote_caps() if over_edges else None,
        )
        return run_round(strategy, grid, turn.step, model, rules, settings), save_state(strategy)

    def answer(
        self, content: RecordDict, number: int, state: bytes, grid_for: Callable[[Turn], Grid]
    ) -> tuple[RecordDict, bytes]:
        """Run this edge's rounds on the global server's instruction, and word the reply."""
        model = unpack(next(iter(content.array_records.values())))
        settings = next(iter(content.config_records.values()), None)
        results, rounds = [], self.site.config.topology.edge_rounds
        for step in range((number - 1) * rounds + 1, number * rounds + 1):
            turn = Turn(number, step)
            result, state = self.play(grid_for(turn), turn, model, state, settings)
            result.contents.clear()  # the clients' models, which nobody above may see
            results.append(result)
            model = result.model or model
        return edge_reply(results), state

    def _vote_caps(self) -> dict[int, int] | None:
        section = self.site.config.edge
        if section and getattr(registry.strategy_class(section.name), "counts_clients", False):
            return {edge: len(members) for edge, members in enumerate(self.layout.edges)}
        return None
