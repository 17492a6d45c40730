"""A strategy as a pipeline of small stages.

updates -> filters and bounds -> one combiner -> steps -> model
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from strategies.arrays import Vector, Weights, cast_like, likely_parameters
from strategies.base import Aggregator, Outcome, Verdict, average
from strategies.codes import Code
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from strategies.updates import Update


class Filter(ABC):
    @abstractmethod
    def judge(self, cohort: Cohort) -> Sequence[Verdict]:
        """Return a verdict on each update. `cohort.verdicts` has those so far."""


class Bound(ABC):
    @abstractmethod
    def bound(self, cohort: Cohort) -> Cohort:
        """Limit what each update can do to the model."""


class Combiner(ABC):
    @abstractmethod
    def combine(self, cohort: Cohort) -> Outcome:
        """Turn the kept updates into one model, and put each one's weight in its verdict."""


class Step(ABC):
    @abstractmethod
    def step(self, cohort: Cohort, combined: Weights | None) -> Weights | None:
        """Go on from the combined model, which is None if every update was dropped."""


class MeanOfModels(Combiner):
    """w = sum(s_i * w_i), with the cohort's shares s_i."""

    def combine(self, cohort: Cohort) -> Outcome:
        kept = cohort.kept_updates()
        mean = average(kept, [update.client_count * update.trust for update in kept])
        return Outcome(mean.model, cohort.weighted(cohort.shares))


class MeanOfChanges(Combiner):
    """w = w_0 + sum(s_i * f_i * d_i): the same mean, for changes d_i with clipping factors f_i."""

    def combine(self, cohort: Cohort) -> Outcome:
        shares = self.shares(cohort)
        return Outcome(cohort.moved_by(cohort.mean_change(shares), shares), cohort.weighted(shares))

    def shares(self, cohort: Cohort) -> Vector:
        return cohort.shares


@dataclass(frozen=True, kw_only=True)
class Stages:
    screens: Sequence[Filter | Bound] = ()
    combiner: Combiner = field(default_factory=MeanOfModels)
    steps: Sequence[Step] = ()

    def screen(self, cohort: Cohort) -> Cohort:
        """Run the filters and bounds, until no update is left."""
        for stage in self.screens:
            if isinstance(stage, Filter):
                cohort = replace(cohort, verdicts=stage.judge(cohort))
            else:
                cohort = stage.bound(cohort)
            if not cohort.kept.any():
                break
        return cohort

    def finish(self, cohort: Cohort) -> Outcome:
        """Combine what the screens have kept, and take the steps."""
        if cohort.updates and not cohort.kept.any():
            outcome = Outcome(None, cohort.verdicts)
        else:
            outcome = self.combiner.combine(cohort)
        cohort, model = replace(cohort, verdicts=outcome.verdicts), outcome.model
        for stage in self.steps:
            combined = model and cast_like(model, cohort.model)
            model = stage.step(cohort, combined)
            if combined and model is None:
                verdicts = cohort.dropping(cohort.kept, Code.NOT_SELECTED, strategy=stage)
                cohort = replace(cohort, verdicts=verdicts)
        return Outcome(model, cohort.verdicts)


class Pipeline(Aggregator):
    """Its attributes are what lasts between rounds. Its stages are made anew for each."""

    @abstractmethod
    def stages(self) -> Stages: ...

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        stages = self.stages()
        return stages.finish(stages.screen(cohort_for(self, model, updates)))


def cohort_for(strategy: Aggregator, model: Weights, updates: Sequence[Update]) -> Cohort:
    context = getattr(strategy, "context", None)
    if isinstance(context, StrategyContext):
        return Cohort.of(model, context.parameters, updates)
    return Cohort.of(model, likely_parameters(model), updates)
