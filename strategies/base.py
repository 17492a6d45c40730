"""A Flower `Strategy` that leaves one method to write: `aggregate`."""

import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from logging import INFO, WARNING
from typing import Any, ClassVar

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from numpy.typing import ArrayLike
from pydantic import ConfigDict, validate_call

from strategies.arrays import Weights, cast_like, normalised, pack, unpack, weighted_mean
from strategies.codes import Code
from strategies.metrics import merged, own_means, values_of
from strategies.updates import (
    UnusableReplyError,
    Update,
    checked_update,
    mean_metrics,
    metrics_in,
    model_in,
)

checked = validate_call(config=ConfigDict(arbitrary_types_allowed=True))
"""Holds a constructor's arguments to their annotations."""

_FIRST_NODE_WAIT_SECONDS = 60


class Role(Enum):
    """What a strategy is to the others in a chain."""

    FILTER = auto()
    """Tells senders apart. It hands on the updates that it keeps, as it has bounded them."""
    MEAN = auto()
    """Hands on the updates too, but needs no more than one, and so may stand anywhere."""
    COMBINER = auto()
    """Makes one model of the updates, as a median does. No updates are left to hand on."""
    STEP = auto()
    """Goes on from the model that the strategies before it have combined."""


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What a strategy made of one update. None stands for unknown."""

    kept: bool | None = True
    weight: float | None = None
    score: float | None = None
    threshold: float | None = None
    reason: str = ""
    """Why it was dropped, for people. Programs read `code`."""
    code: str = ""

    def overruled(self, code: Code, **details: object) -> "Verdict":
        """This verdict as a drop, with its score. If it is one already, its reason stands."""
        if self.reason:
            return replace(self, kept=False, weight=0.0)
        return replace(self, kept=False, weight=0.0, code=code.value, reason=code.reason(**details))


def dropped(code: Code, **details: object) -> Verdict:
    return Verdict().overruled(code, **details)


@dataclass(frozen=True)
class Instruction:
    """What these nodes are sent."""

    nodes: list[int]
    model: Weights
    settings: dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """The new model, or None to keep the old one, and a verdict on each update in order."""

    model: Weights | None
    verdicts: Sequence[Verdict] = ()

    def verdicts_on(self, updates: Sequence[Update], strategy: Strategy) -> Sequence[Verdict]:
        """One for each, also from a strategy that gives none."""
        name = type(strategy).__name__
        if len(self.verdicts) not in (0, len(updates)):
            raise ValueError(f"{name} gave {len(self.verdicts)} verdicts on {len(updates)} updates")
        if self.verdicts:
            return self.verdicts
        if self.model:
            return [Verdict(kept=None)] * len(updates)
        return [dropped(Code.NOT_SELECTED, strategy=name)] * len(updates)


class VerdictRecord(MetricRecord):
    """Metrics that carry the verdicts, by sender, out through any Flower strategy around ours."""

    @property
    def verdicts(self) -> dict[int, Verdict]:
        return vars(self).setdefault("_verdicts", {})


def kept_of(updates: Sequence[Update], verdicts: Sequence[Verdict]) -> list[Update]:
    return [u for u, verdict in zip(updates, verdicts, strict=True) if verdict.kept is not False]


def average(updates: Sequence[Update], weights: ArrayLike) -> Outcome:
    """Keep every update, and take their weighted mean."""
    shares = normalised(weights)
    model = weighted_mean([update.weights for update in updates], shares)
    return Outcome(model, [Verdict(weight=float(share)) for share in shares])


class Aggregator(Strategy):
    """Hedgerow calls `instruct` and `aggregate`. Flower's own loop calls the rest."""

    needs_validation: ClassVar[bool] = False
    counts_clients: bool = False
    """Whether the tier above weighs this edge by the clients that it kept."""
    _evaluates = True

    @property
    def chain_role(self) -> Role:
        return Role.FILTER if self.needs_validation else Role.MEAN

    def instruct(self, number: int, offer: Instruction) -> list[Instruction]:
        """Whom to send what in this round, given the sampled nodes and the current model."""
        return [replace(offer, settings=offer.settings | {"server-round": number})]

    @abstractmethod
    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        """Turn the current model and one or more updates, sorted by sender, into the next."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._offer = Instruction(_wait_for_nodes(grid), unpack(arrays), dict(config))
        messages = []
        for each in self.instruct(server_round, self._offer):
            model = arrays if each.model is self._offer.model else pack(each.model)
            content = RecordDict({"arrays": model, "config": ConfigRecord(each.settings)})
            messages += [Message(content, node, MessageType.TRAIN) for node in each.nodes]
        self._works_alone = bool(self._offer.nodes) and not messages
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        model = self._offer.model
        updates, record = [], VerdictRecord()
        for reply in sorted(replies, key=lambda reply: reply.metadata.src_node_id):
            sender = reply.metadata.src_node_id
            try:
                updates.append(checked_update(sender, model_in(reply), metrics_in(reply), model))
            except UnusableReplyError as error:
                record.verdicts[sender] = dropped(error.code, **error.details)
        outcome = self.aggregate(model, updates) if updates or self._works_alone else Outcome(None)
        verdicts = outcome.verdicts_on(updates, self)
        record.verdicts.update(zip((update.sender for update in updates), verdicts, strict=True))
        lost = {node: v.reason for node, v in record.verdicts.items() if v.kept is False}
        for node, reason in lost.items():
            log(WARNING, "Round %s: dropped node %s: %s", server_round, node, reason)
        kept = kept_of(updates, verdicts)
        record.update(mean_metrics(kept) | {"num-kept": len(kept), "num-dropped": len(lost)})
        return pack(cast_like(outcome.model, model)) if outcome.model else None, record

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        settings = ConfigRecord({**config, "server-round": server_round})
        content = RecordDict({"arrays": arrays, "config": settings})
        nodes = sorted(grid.get_node_ids()) if self._evaluates else []
        return [Message(content, node, MessageType.EVALUATE) for node in nodes]

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        answers = list(replies)
        if answers and all(reply.has_error() for reply in answers) and server_round == 1:
            self._evaluates = False  # the app has no evaluate function
        means = merged(own_means(metrics_in(reply)) for reply in answers if reply.has_content())
        return MetricRecord(dict(values_of(means))) if means else None

    def summary(self) -> None:
        log(INFO, "\t└──> Hedgerow's %s", type(self).__name__)


def _wait_for_nodes(grid: Grid) -> list[int]:
    # In a plain Flower app the first round can begin before any node has registered.
    deadline = time.monotonic() + _FIRST_NODE_WAIT_SECONDS
    while not (nodes := sorted(grid.get_node_ids())) and time.monotonic() < deadline:
        time.sleep(0.1)
    return nodes
