"""Runs any Flower strategy, unmodified, as an `Aggregator`. All their special cases are here."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from flwr.app import ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower

from strategies.arrays import Weights, pack, unpack, weighted_mean
from strategies.base import (
    Aggregator,
    Instruction,
    Outcome,
    Role,
    Verdict,
    VerdictRecord,
    dropped,
    kept_of,
)
from strategies.boba import Boba
from strategies.codes import Code
from strategies.flower_private import FedOpt, Run, allow_messages, with_id
from strategies.metrics import CLIENT_COUNT, EXAMPLES
from strategies.nnm import NearestNeighbourMixing
from strategies.state import parts_of
from strategies.updates import Update, mean_metrics

# The round samples the nodes, so Flower's strategies must take all that their Grid shows.
TAKE_EVERY_NODE = {"min_train_nodes": 1, "min_evaluate_nodes": 1, "min_available_nodes": 1}
_PRIVATE = (
    flower.DifferentialPrivacyServerSideFixedClipping,
    flower.DifferentialPrivacyServerSideAdaptiveClipping,
    flower.DifferentialPrivacyClientSideFixedClipping,
    flower.DifferentialPrivacyClientSideAdaptiveClipping,
)
_COMBINERS = (flower.FedMedian, flower.FedTrimmedAvg, flower.Bulyan, flower.QFedAvg)
numpy_generator_lock = threading.RLock()


@dataclass(frozen=True)
class Setting:
    """What an adapted strategy cannot ask for itself."""

    parameters: Sequence[str]
    rng: np.random.Generator
    options: Collection[str] = ()
    """The names of the options that its config sets."""
    count_attackers: Callable[[Sequence[Update]], int] | None = None
    """Given under `true_attacker_count`. The strategy only ever learns how many replied."""


class FlowerAdapter(Aggregator):
    def __init__(self, strategy: flower.Strategy, setting: Setting) -> None:
        self.__wrapped__, self.setting = strategy, setting
        self.counts_clients = getattr(strategy, "counts_clients", False)
        # A subclass may hide these from its constructor, and so may a strategy around another.
        self._plain = [each for each in _with_inner(strategy) if isinstance(each, flower.FedAvg)]
        for each in self._plain:
            vars(each).update(TAKE_EVERY_NODE)
        self._round = 0

    @property
    def chain_role(self) -> Role:
        strategy = self.__wrapped__
        if isinstance(strategy, Aggregator):
            return strategy.chain_role
        if isinstance(strategy, FedOpt | flower.FedAvgM):
            return Role.STEP
        if isinstance(strategy, _COMBINERS):
            return Role.COMBINER
        if isinstance(strategy, flower.MultiKrum) or getattr(strategy, "needs_validation", False):
            return Role.FILTER
        return Role.MEAN

    def instruct(self, number: int, offer: Instruction) -> list[Instruction]:
        allow_messages()
        self._round, settings = number, ConfigRecord(dict(offer.settings))
        arrays, grid = pack(offer.model), NodeList(offer.nodes)
        with self._seeded():
            return instructions_in(self.__wrapped__.configure_train(number, arrays, settings, grid))

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        strategy, used = self.__wrapped__, set[int]()

        def note_used(contents: list[RecordDict], key: str) -> MetricRecord:
            used.update(map(id, contents))
            return MetricRecord()

        # Flower's strategies pass this function the replies that they used, such as Krum's choice.
        for each in self._plain:
            each.train_metrics_aggr_fn = note_used
        vars(strategy).update(self._counts(updates))
        usual = mean_metrics(updates)  # Flower's strategies need the same keys from everyone
        sent = updates
        if isinstance(strategy, flower.QFedAvg):  # it scales arrays in place, which integers refuse
            sent = [_in_floats(update) for update in updates]
        replies = [_as_reply(update, usual) for update in sent]
        with self._seeded():
            arrays, metrics = strategy.aggregate_train(self._round, list(replies))

        own = metrics.verdicts if isinstance(metrics, VerdictRecord) else {}
        verdicts = []
        for update, reply in zip(updates, replies, strict=True):
            if update.sender in own:
                verdicts.append(own[update.sender])
            elif arrays is None or (used and id(reply.content) not in used):
                verdicts.append(dropped(Code.NOT_SELECTED, strategy=type(strategy).__name__))
            else:
                verdicts.append(Verdict(kept=True if used else None))
        if arrays is None:
            return Outcome(None, verdicts)
        if (aggregate := unpack(arrays)).keys() != model.keys():
            raise ValueError(f"{type(strategy).__name__} returned arrays that are not the model's")
        return Outcome(
            aggregate | self._statistics(aggregate, kept_of(updates, verdicts)), verdicts
        )

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        """A strategy written for Flower has no context, and draws from NumPy's global generator."""
        with numpy_generator_lock:
            np.random.seed(self.setting.rng.spawn(1)[0].integers(2**32, size=8))
            yield

    def _counts(self, updates: Sequence[Update]) -> dict[str, Any]:
        """The options that follow from who replied in this round."""
        strategy, setting, count = self.__wrapped__, self.setting, len(updates)
        counts: dict[str, Any] = {}
        if setting.count_attackers:
            attackers = setting.count_attackers(updates)
            if isinstance(strategy, flower.FedTrimmedAvg):
                # Flower cuts int(beta * n) from each end, and at least one value must remain.
                return {"beta": (min(attackers, (count - 1) // 2) + 0.25) / count}
            counts["num_malicious_nodes"] = attackers
        # Flower's own default selects one reply, which is Krum.
        if type(strategy) is flower.MultiKrum and "num_nodes_to_select" not in setting.options:
            attackers = counts.get("num_malicious_nodes", strategy.num_malicious_nodes)
            counts["num_nodes_to_select"] = max(1, count - attackers)
        return counts

    def _statistics(self, aggregate: Weights, kept: Sequence[Update]) -> Weights:
        """Undo a server optimiser's step on buffers, which can drive a variance below zero."""
        names = [name for name in aggregate if name not in self.setting.parameters]
        sent = [{name: update.weights[name] for name in names} for update in kept]
        if kept and self.chain_role is Role.STEP:
            return weighted_mean(sent, [update.size for update in kept])
        ranges = {name: np.stack([weights[name] for weights in sent]) for name in names if kept}
        return {k: np.clip(aggregate[k], v.min(axis=0), v.max(axis=0)) for k, v in ranges.items()}


def needs_adapter(strategy: flower.Strategy) -> bool:
    """An `Aggregator` that overrides Flower's methods expects them to be called."""
    methods = ("configure_train", "aggregate_train")
    return any(getattr(type(strategy), name) is not getattr(Aggregator, name) for name in methods)


def uses_flowers_privacy(strategy: flower.Strategy) -> bool:
    return any(isinstance(each, _PRIVATE) for each in _with_inner(strategy))


def takes_attacker_count(kind: type[flower.Strategy]) -> bool:
    flowers = flower.MultiKrum | flower.Bulyan | flower.FedTrimmedAvg
    return issubclass(kind, flowers | Boba | NearestNeighbourMixing)


def least_replies(kind: type[flower.Strategy], options: Mapping[str, Any]) -> int:
    """With fewer, the strategy gives no model."""
    return 4 * options.get("num_malicious_nodes", 0) + 3 if issubclass(kind, flower.Bulyan) else 1


def instructions_in(messages: Iterable[Message]) -> list[Instruction]:
    """Nodes that were sent the same model and settings share one, and so can train together."""
    found: dict[tuple[int, str], Instruction] = {}
    for message in list(messages):
        arrays = next(iter(message.content.array_records.values()))
        settings = dict(next(iter(message.content.config_records.values()), {}))
        if (key := (id(arrays), repr(settings))) not in found:
            found[key] = Instruction([], unpack(arrays), settings)
        found[key].nodes.append(message.metadata.dst_node_id)
    return list(found.values())


def _with_inner(strategy: flower.Strategy) -> Iterator[flower.Strategy]:
    """The strategy, and each Flower strategy inside it. Ours are left to their own adapters."""
    yield strategy
    for part in (part for value in vars(strategy).values() for part in parts_of(value)):
        if isinstance(part, flower.Strategy) and not isinstance(part, Aggregator):
            yield from _with_inner(part)


def _in_floats(update: Update) -> Update:
    counters = {k: v.astype(float) for k, v in update.weights.items() if v.dtype.kind != "f"}
    return replace(update, weights=update.weights | counters)


def _as_reply(update: Update, usual: Mapping[str, float]) -> Message:
    """In the one layout that all of Flower's strategies accept."""
    counts = {EXAMPLES: update.size, CLIENT_COUNT: update.client_count}
    metrics = MetricRecord({**usual, **update.metrics, **counts})
    instruction = with_id(Message(RecordDict(), update.sender, MessageType.TRAIN))
    content = RecordDict({"arrays": pack(update.weights), "metrics": metrics})
    return Message(content, reply_to=instruction)


class NodeList(Grid):
    """Shows a strategy its nodes. Hedgerow carries the messages itself."""

    def __init__(self, nodes: Sequence[int]) -> None:
        self._nodes = nodes

    @property
    def run(self) -> Run:
        return Run.create_empty(run_id=0)

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("return the messages from configure_train, and do not send them")

    set_run = push_messages = pull_messages = send_and_receive = _refuse
