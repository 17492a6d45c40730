"""Strategies in a row, run as one pipeline: all their screens, one combiner, all their steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

from strategies.arrays import Weights
from strategies.base import Aggregator, Instruction, Outcome, Role, Verdict
from strategies.cohort import Cohort
from strategies.order import combines, refuse_bad_order
from strategies.pipeline import Combiner, Filter, Pipeline, Stages, Step, cohort_for
from strategies.updates import Update, mean_metrics


class Chain(Aggregator):
    """Each strategy hands on what it has kept and bounded, until one combines the updates."""

    def __init__(self, first: Aggregator, then: Aggregator, *, checks_order: bool = True) -> None:
        self.first, self.then = first, then
        if checks_order:
            refuse_bad_order([(_name(member), member) for member in _members(self)])

    def instruct(self, number: int, offer: Instruction) -> list[Instruction]:
        if not (earlier := self.first.instruct(number, offer)):
            self.then.instruct(number, offer)  # a Flower strategy learns the model from this call
        return [later for each in earlier for later in self.then.instruct(number, each)]

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        waiting, passed = _members(self), updates
        verdicts: dict[int, Verdict] = {}
        steps: list[Step] = []
        while True:
            member = waiting.pop(0)
            stages = _stages_of(member)
            cohort = stages.screen(cohort_for(member, model, passed))
            steps += stages.steps
            if not _hands_on(member, cohort, waiting):
                break
            _note(verdicts, passed, cohort.verdicts)
            passed = cohort.kept_updates()

        steps += [step for later in waiting for step in _steps_of(later)]
        outcome = replace(stages, steps=steps).finish(cohort)
        _note(verdicts, passed, outcome.verdicts)
        return Outcome(outcome.model, list(verdicts.values()))


@dataclass
class Whole(Filter, Combiner, Step):
    """A strategy that is not made of stages, such as Flower's or a user's, in the place of one."""

    strategy: Aggregator
    model: Weights | None = None

    def __str__(self) -> str:
        return _name(self.strategy)

    def judge(self, cohort: Cohort) -> Sequence[Verdict]:
        outcome = self.strategy.aggregate(cohort.model, cohort.updates)
        self.model = outcome.model
        return outcome.verdicts_on(cohort.updates, self.strategy)

    def combine(self, cohort: Cohort) -> Outcome:
        return Outcome(self.model, cohort.verdicts)

    def step(self, cohort: Cohort, combined: Weights | None) -> Weights | None:
        """Show it the combined model as the round's only update."""
        if combined is None:
            return None
        kept = list(compress(cohort.updates, cohort.kept))
        only = Update(
            sender=0,
            weights=combined,
            examples=max(1, sum(update.size for update in kept)),
            client_count=max(1, sum(update.client_count for update in kept)),
            metrics=mean_metrics(kept),
        )
        return self.strategy.aggregate(cohort.model, [only]).model


def _hands_on(member: Aggregator, cohort: Cohort, waiting: Sequence[Aggregator]) -> bool:
    """Whether the next strategy gets updates. Otherwise this one's combiner is the chain's."""
    if not waiting or combines(member) or waiting[0].chain_role is Role.STEP:
        return False
    if any(verdict.kept is None for verdict in cohort.verdicts):
        if any(later.chain_role in (Role.FILTER, Role.COMBINER) for later in waiting):
            raise ValueError(
                f"{_name(member)} does not say which updates it keeps, so the filter after it "
                "would see only one combined update. Return verdicts, or put the filter first"
            )
        return False
    return bool(cohort.kept.any())


def _stages_of(strategy: Aggregator) -> Stages:
    # A subclass that overrides `aggregate` expects it to be called.
    if isinstance(strategy, Pipeline) and type(strategy).aggregate is Pipeline.aggregate:
        return strategy.stages()
    whole = Whole(strategy)
    return Stages(screens=[whole], combiner=whole)


def _steps_of(strategy: Aggregator) -> Sequence[Step]:
    """What it does once the updates have been combined."""
    stages = _stages_of(strategy)
    return stages.steps if stages.steps and not stages.screens else [Whole(strategy)]


def _note(so_far: dict[int, Verdict], updates: Sequence[Update], latest: Sequence[Verdict]) -> None:
    """The last strategy sets the weight. The score is that of the one that drops, or the first."""
    for update, verdict in zip(updates, latest, strict=True):
        earlier = so_far.get(update.sender)
        if earlier is None or verdict.kept is False:
            so_far[update.sender] = verdict
        else:
            scored = verdict if earlier.score is None else earlier
            so_far[update.sender] = replace(scored, kept=True, weight=verdict.weight)


def _members(strategy: Aggregator) -> list[Aggregator]:
    if isinstance(strategy, Chain):
        return _members(strategy.first) + _members(strategy.then)
    return [strategy]


def _name(strategy: Aggregator) -> str:
    return type(getattr(strategy, "__wrapped__", strategy)).__name__
