"""The layer between a strategy and its nodes: only sound replies get in, only sound models out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from flwr.app import Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvgM, Strategy
from flwr.serverapp.strategy.fedopt import FedOpt

from strategies.arrays import Weights, pack, weighted_mean
from strategies.updates import EXAMPLES, VOTES, UnusableReplyError, Update, read_update

_REASON_LIMIT = 400


@dataclass
class Intake:
    """A round's replies, sorted by sender."""

    updates: list[Update] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    """The same updates, rebuilt in the one layout that Flower's strategies all accept."""
    refusals: dict[int, str] = field(default_factory=dict)
    contents: dict[int, RecordDict] = field(default_factory=dict)
    """All that each sender sent, sound or not."""


def admit(
    instructions: Sequence[Message],
    replies: Iterable[Message],
    model: Weights,
    vote_caps: Mapping[int, int] | None,
) -> Intake:
    """Attribute each reply by the instruction that it answers, never by what it claims."""
    answers = {reply.metadata.reply_to_message_id: reply for reply in replies}
    layout = [(name, str(values.dtype)) for name, values in model.items()]
    intake = Intake()
    for instruction in sorted(instructions, key=lambda message: message.metadata.dst_node_id):
        sender = instruction.metadata.dst_node_id
        reply = answers.get(instruction.metadata.message_id)
        try:
            if reply is None:
                raise UnusableReplyError("no reply")
            if reply.has_content():
                intake.contents[sender] = reply.content
                if _abstains(reply.content):
                    raise UnusableReplyError("abstained: it kept no client")
            update = _counted(read_update(sender, reply, model), vote_caps)
        except UnusableReplyError as error:
            intake.refusals[sender] = " ".join(str(error).split())[:_REASON_LIMIT]
            continue
        [arrays] = reply.content.array_records.values()
        if [(name, array.dtype) for name, array in arrays.items()] != layout:
            arrays = pack(update.weights)
        metrics = MetricRecord({EXAMPLES: update.examples, VOTES: update.votes})
        content = RecordDict({"arrays": arrays, "metrics": metrics})
        intake.updates.append(update)
        intake.messages.append(Message(content, reply_to=instruction))
    return intake


def _abstains(content: RecordDict) -> bool:
    return any(metrics.get(VOTES) == 0 for metrics in content.metric_records.values())


def _counted(update: Update, vote_caps: Mapping[int, int] | None) -> Update:
    if vote_caps is None:
        return replace(update, votes=1)
    votes = min(update.votes, vote_caps[update.sender])
    return replace(update, votes=votes, examples=votes)


def restore_buffers(
    strategy: Strategy,
    aggregate: Weights,
    updates: Sequence[Update],
    buffers: Sequence[str],
) -> Weights:
    """Undo a server optimiser's step on statistics, which can drive a variance below zero."""
    if not (buffers and updates):
        return aggregate
    sent = [{name: update.weights[name] for name in buffers} for update in updates]
    if isinstance(strategy, FedOpt | FedAvgM):
        return aggregate | weighted_mean(sent, [update.examples for update in updates])
    ranges = {name: np.stack([weights[name] for weights in sent]) for name in buffers}
    return aggregate | {
        name: np.clip(aggregate[name], values.min(axis=0), values.max(axis=0))
        for name, values in ranges.items()
    }


def sample(nodes: Sequence[int], share: float, rng: np.random.Generator) -> list[int]:
    count = sample_size(len(nodes), share)
    return sorted(nodes[i] for i in rng.choice(len(nodes), count, replace=False))


def sample_size(nodes: int, share: float) -> int:
    return min(nodes, max(1, round(nodes * share)))


def payload_bytes(contents: Iterable[RecordDict]) -> int:
    return sum(
        len(array.data)
        for content in contents
        for record in content.array_records.values()
        for array in record.values()
    )
