"""Two strategies in a row: what the first keeps and bounds goes on to the second."""

from collections.abc import Sequence
from dataclasses import replace

from strategies.arrays import Weights, cast_like
from strategies.base import Aggregator, Instruction, Outcome, Verdict, kept_of
from strategies.order import refuse_bad_order
from strategies.updates import Update, mean_metrics


class Chain(Aggregator):
    """A rule that blends updates, such as a median, has only its result to hand on.

    A server optimiser takes the first one's result too, and so keeps its weights and bounds.
    """

    def __init__(self, first: Aggregator, then: Aggregator, *, checks_order: bool = True) -> None:
        if checks_order:
            refuse_bad_order([(_name(stage), stage) for stage in _stages(first) + _stages(then)])
        self.first, self.then = first, then
        self.blends = first.blends or then.blends
        self.optimises = first.optimises
        self.needs_no_update = first.needs_no_update or then.needs_no_update

    @property
    def needs_each_update(self) -> bool:
        return self.first.needs_each_update or self.then.needs_each_update

    def instruct(self, number: int, offer: Instruction) -> list[Instruction]:
        if not (earlier := self.first.instruct(number, offer)):
            self.then.instruct(number, offer)  # from which a Flower strategy learns the model
        return [later for each in earlier for later in self.then.instruct(number, each)]

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        first = self.first.aggregate(model, updates)
        verdicts = first.verdicts_on(updates, self.first)
        kept = kept_of(updates, verdicts)
        if first.model is None or (updates and not kept):
            if not self.then.needs_no_update:
                return Outcome(None, verdicts)
            return Outcome(self.then.aggregate(model, [_as_one(model, [])]).model, verdicts)
        is_unspoken = not kept or any(verdict.kept is None for verdict in verdicts)
        if kept and is_unspoken and not self.first.blends and self.then.needs_each_update:
            raise ValueError(
                f"{_name(self.first)} does not say which updates it keeps, so the filter after it "
                "would see only one combined update. Return verdicts, or put the filter first"
            )
        hands_on_result = self.first.blends or self.then.optimises or is_unspoken
        if hands_on_result:
            passed = [_as_one(cast_like(first.model, model), kept)]
        else:
            passed = list(first.bounded()) if first.bounded else kept
        second = self.then.aggregate(model, passed)
        judged = second.verdicts_on(passed, self.then)
        if not hands_on_result:
            later = dict(zip((update.sender for update in passed), judged, strict=True))
        else:  # whose verdict matters only if it turns that result away
            later = {update.sender: judged[0] for update in kept if judged[0].kept is False}
        both = [_joined(v, later.get(u.sender)) for u, v in zip(updates, verdicts, strict=True)]
        return Outcome(second.model, both)


def _stages(strategy: Aggregator) -> list[Aggregator]:
    if isinstance(strategy, Chain):
        return _stages(strategy.first) + _stages(strategy.then)
    return [strategy]


def _name(strategy: Aggregator) -> str:
    return type(getattr(strategy, "__wrapped__", strategy)).__name__


def _as_one(result: Weights, kept: Sequence[Update]) -> Update:
    return Update(
        sender=0,
        weights=result,
        examples=max(1, sum(update.examples for update in kept)),
        client_count=max(1, sum(update.client_count for update in kept)),
        metrics=mean_metrics(kept),
    )


def _joined(first: Verdict, then: Verdict | None) -> Verdict:
    """The last strategy sets the weight. A score stays that of whoever decided."""
    if then is None or then.kept is False:
        return then or first
    return replace(first if first.score is not None else then, kept=True, weight=then.weight)
