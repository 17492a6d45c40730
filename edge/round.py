"""One round: sample, ask, check, aggregate. Both tiers run this, simulated or deployed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge.messages import EdgeReport, Reply, RoundRequest, Send
from strategies.arrays import Weights
from strategies.base import Aggregator, Instruction, Verdict, dropped
from strategies.codes import Code
from strategies.metrics import CLIENT_COUNT, EXAMPLES, Means, merged, own_means, values_of
from strategies.updates import (
    MAX_EXAMPLES,
    UnusableReplyError,
    Update,
    checked_update,
    conformed,
)


@dataclass(frozen=True, kw_only=True)
class RoundOptions:
    rng: np.random.Generator
    participation: float = 1.0
    quorum: int = 1
    left_out: frozenset[int] = frozenset()
    """The attackers, which the `oracle` strategy never asks."""
    edge_sizes: Mapping[int, int] | None = None
    """Set if edges are weighed by the clients that they kept: the most that each may claim."""


@dataclass(frozen=True, kw_only=True)
class RoundResult:
    model: Weights | None
    """None if the round gave no new model."""
    verdicts: dict[int, Verdict]
    reports: dict[int, EdgeReport]
    means: Means
    """The means of the kept clients' metrics."""
    usable: int
    """The replies that passed the check. A strategy that works alone counts as one."""
    kept_clients: int
    kept_examples: int
    bytes_down: int
    bytes_up: int
    uploads: int


def run_round(
    strategy: Aggregator, offer: RoundRequest, send: Send, options: RoundOptions
) -> RoundResult:
    """`offer` has the current model, and every node that could be asked."""
    sampled = sample(offer.nodes, options.participation, options.rng)
    asked = [node for node in sampled if node not in options.left_out]
    instructions = []
    if asked:
        instructions = strategy.instruct(
            offer.step, Instruction(asked, offer.model, offer.settings)
        )
    requests = [replace(offer, **vars(instruction)) for instruction in instructions]
    replies = send(requests) if requests else {}

    updates = []
    verdicts = {node: dropped(Code.LEFT_OUT) for node in sampled if node in options.left_out}
    for node in sorted(node for request in requests for node in request.nodes):
        try:
            updates.append(_checked(node, replies.get(node), offer.model, options.edge_sizes))
        except UnusableReplyError as error:
            verdicts[node] = dropped(error.code, **error.details)

    # A strategy that asks nobody, as `validation-only` does, needs no quorum.
    works_alone = bool(asked) and not requests
    if works_alone or len(updates) >= options.quorum:
        model, judged = _aggregate(strategy, offer.model, updates)
    else:
        verdict = dropped(Code.NO_QUORUM, usable=len(updates), needed=options.quorum)
        model, judged = None, [verdict] * len(updates)
    verdicts |= {update.sender: verdict for update, verdict in zip(updates, judged, strict=True)}
    kept = [update for update in updates if verdicts[update.sender].kept is not False]
    return RoundResult(
        model=model,
        verdicts=dict(sorted(verdicts.items())),
        reports={node: reply.report for node, reply in sorted(replies.items()) if reply.report},
        means=_means(replies[update.sender] for update in kept),
        usable=1 if works_alone else len(updates),
        kept_clients=len(kept),
        kept_examples=sum(update.examples for update in kept),
        bytes_down=sum(len(request.nodes) * _bytes([request.model]) for request in requests),
        bytes_up=_bytes(reply.model or {} for reply in replies.values()),
        uploads=sum(bool(reply.model) for reply in replies.values()),
    )


def evaluation_round(offer: RoundRequest, send: Send, options: RoundOptions) -> Reply:
    """Have a sample of the nodes measure the model on their own data, and answer for them all."""
    nodes = sample(offer.nodes, options.participation, options.rng)
    replies = send([replace(offer, kind="evaluate", nodes=nodes)])
    answers = [replies[node] for node in sorted(replies)]
    error = next((answer.error for answer in answers if answer.error), None)
    means = _means(answers)
    return Reply(metrics=values_of(means), error=error, report=EdgeReport(means=means))


def final_round(
    offer: RoundRequest, send: Send, edges: Sequence[Sequence[int]] = ()
) -> dict[int, dict[str, float]]:
    """Bring every node the published model, and return each client's figures."""
    return final_figures(send([offer]), edges)


def final_figures(
    replies: Mapping[int, Reply], edges: Sequence[Sequence[int]]
) -> dict[int, dict[str, float]]:
    if not edges:
        return {client: reply.metrics for client, reply in replies.items()}
    figures: dict[int, dict[str, float]] = {}
    for edge, clients in enumerate(edges):
        if edge in replies and (report := replies[edge].report):
            # An edge speaks for its own clients only.
            figures |= {n: report.figures[n] for n in clients if n in report.figures}
    return figures


def edge_reply(rounds: Sequence[RoundResult]) -> Reply:
    """Answer with the last model that these edge rounds gave, or abstain if they gave none."""
    last = next((result for result in reversed(rounds) if result.model), None)
    report = EdgeReport(
        means=last.means if last else {},
        verdicts=[pair for result in rounds for pair in result.verdicts.items()],
        usable=sum(result.usable for result in rounds),
        bytes_down=sum(result.bytes_down for result in rounds),
        bytes_up=sum(result.bytes_up for result in rounds),
        uploads=[result.uploads for result in rounds if result.bytes_down],
    )
    if last is None:
        return Reply(report=report)
    # Without the cap, one client's inflated count would make the whole edge's reply malformed.
    examples = min(max(1, last.kept_examples), MAX_EXAMPLES)
    counts: dict[str, float] = {EXAMPLES: examples, CLIENT_COUNT: max(1, last.kept_clients)}
    return Reply(model=last.model, metrics=values_of(last.means) | counts, report=report)


def sample(nodes: Sequence[int], share: float, rng: np.random.Generator) -> list[int]:
    count = sample_size(len(nodes), share)
    return sorted(nodes[i] for i in rng.choice(len(nodes), count, replace=False))


def sample_size(nodes: int, share: float) -> int:
    return min(nodes, max(1, round(nodes * share)))


def _checked(
    node: int, reply: Reply | None, model: Weights, edge_sizes: Mapping[int, int] | None
) -> Update:
    if reply is None:
        raise UnusableReplyError(Code.NO_REPLY)
    if reply.model is None and reply.report:
        raise UnusableReplyError(Code.ABSTAINED)
    if reply.model is None:
        raise UnusableReplyError(Code.FAILED, error=reply.error)
    update = checked_update(node, reply.model, reply.metrics, model)
    if edge_sizes is None:
        return replace(update, client_count=1)
    count = min(update.client_count, edge_sizes[node])
    return replace(update, client_count=count, counts_clients=True)


def _aggregate(
    strategy: Aggregator, model: Weights, updates: Sequence[Update]
) -> tuple[Weights | None, Sequence[Verdict]]:
    with np.errstate(all="ignore"):  # an overflow is caught below
        outcome = strategy.aggregate(model, updates)
    verdicts = outcome.verdicts_on(updates, strategy)
    try:
        return (conformed(outcome.model, model) if outcome.model else None), verdicts
    except UnusableReplyError as error:
        fault = error
    overruled = [each.overruled(Code.UNUSABLE_AGGREGATE, fault=fault) for each in verdicts]
    if fault.code != Code.NON_FINITE:
        return None, overruled
    # An overflow gets one code, in a reply or in the aggregate, since it has one cure.
    return None, [
        replace(each, code=fault.code.value) if each.code == Code.UNUSABLE_AGGREGATE else each
        for each in overruled
    ]


def _means(replies: Iterable[Reply]) -> Means:
    return merged(r.report.means if r.report else own_means(r.metrics) for r in replies)


def _bytes(models: Iterable[Weights]) -> int:
    return sum(values.nbytes for model in models for values in model.values())
