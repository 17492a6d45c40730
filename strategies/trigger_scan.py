"""Bans clients that teach a backdoor, and trains what they planted out of the model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveFloat

from strategies.arrays import Vector, Weights, cast_like, weighted_mean
from strategies.base import Verdict, checked
from strategies.codes import Code
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from strategies.pipeline import Filter, Pipeline, Stages, Step
from strategies.updates import Update
from strategies.vectors import changes, norms

if TYPE_CHECKING:
    from strategies.triggers import Triggers, TriggerSearch

_SMALL, _LARGE = 0.2, 0.4
"""The sides of the patches that are searched for, as shares of the image's."""
_SENSITIVITY = 0.3
"""Where the model already answers a patch, any update moves that answer by about this share."""
_STANDS_OUT = 2.5
"""How many times the other classes' upper quartile marks a class as a target."""
_BATCH_NORM = 2.5
"""BatchNorm amplifies faint filters, so that honest updates answer any patch this much more."""
_TAILORED = 1.5
"""A patch drawn from the banned clients' own models must clear this many times the threshold."""
_PROBATION = 5
"""A ban ends after this many rounds in a row at under half the threshold."""


Bans = dict[int, tuple[int, int]]
"""For each banned sender: the class that it aimed at, and its clean rounds since."""


class TriggerScan(Pipeline):
    """A backdoor is a small patch that moves a logit further than whole inputs differ."""

    needs_validation = True

    @checked
    def __init__(self, context: StrategyContext, *, threshold: PositiveFloat = 2.0) -> None:
        self.context, self.threshold = context, threshold
        self.bans: Bans = {}
        self.targets: set[int] = set()
        """The classes that a backdoor has been seen to aim at."""

    def stages(self) -> Stages:
        detector = TriggerDetector(self.context, self.threshold, self.bans, self.targets)
        return Stages(screens=[detector], steps=[TriggerRepair(detector)])


@dataclass
class TriggerDetector(Filter):
    """Bans a sender whose update strengthens a patch by more than a limit.

    score = (rise of the patch's class under the update - its rise under the model) / usual change
    """

    context: StrategyContext
    threshold: float
    bans: Bans
    targets: set[int]
    planted: list["Triggers"] = field(default_factory=list)
    """What the banned senders are teaching in this round."""

    @cached_property
    def search(self) -> "TriggerSearch":
        from strategies.triggers import TriggerSearch  # late, since it imports PyTorch

        return TriggerSearch(self.context)

    def judge(self, cohort: Cohort) -> Sequence[Verdict]:
        self.planted = self._planted(cohort.model, cohort.updates)
        scores, limits, targets = self._scores(cohort.model, cohort.updates)
        verdicts = []
        for update, row in zip(cohort.updates, scores, strict=True):
            worst = int((row / limits).argmax())
            self._note(update.sender, targets[worst], row[worst] / limits[worst])
            verdict = Verdict(score=float(row[worst]), threshold=float(limits[worst]))
            if update.sender in self.bans:
                target = self.context.class_name(self.bans[update.sender][0])
                verdict = verdict.overruled(Code.BACKDOOR, target=target)
            verdicts.append(verdict)
        return verdicts

    def _planted(self, model: Weights, updates: Sequence[Update]) -> list["Triggers"]:
        """The patches on which the banned senders' mean differs most from the global model."""
        if not (banned := [update for update in updates if update.sender in self.bans]):
            return []
        targets = sorted({self.bans[update.sender][0] for update in banned})
        taught = _mean(banned, model)
        return [self.search.invert(taught, targets, side, model) for side in (_SMALL, _LARGE)]

    def _scores(
        self, model: Weights, updates: Sequence[Update]
    ) -> tuple[Vector, Vector, list[int]]:
        """[update, trigger], and each trigger's limit and class."""
        admitted = [update for update in updates if update.sender not in self.bans]
        found = self.search.invert(_mean(admitted or updates, model), None, _SMALL)
        triggers, count = [found, *self.planted], len(found)
        targets = [target for each in triggers for target in each.targets.tolist()]
        clean, rise = self.search.responses(model, triggers)
        stands_out = rise[:count] > _limits(rise[:count], 3 * clean.std())
        self.targets.update(np.flatnonzero(stands_out).tolist())
        rows = []
        for update in updates:
            its_clean, its_rise = self.search.responses(update.weights, triggers)
            spread = (its_clean - clean).std(axis=0)
            usual = np.maximum(spread, np.sqrt(np.mean(spread**2)))[targets]
            rows.append((its_rise - rise) / (usual + _SENSITIVITY * np.abs(rise) + 1e-12))
        scores = np.nan_to_num(rows)
        is_normalised = any(name.endswith("running_var") for name in model)
        least = self.threshold * (_BATCH_NORM if is_normalised else 1)
        limits = _limits(scores[:, :count].max(axis=0), least)[targets]
        limits[count:] *= _TAILORED
        return scores, limits, targets

    def _note(self, sender: int, target: int, share_of_limit: float) -> None:
        if share_of_limit > 1:
            self.bans[sender] = target, 0
            self.targets.add(target)
        elif sender in self.bans:
            target, rounds = self.bans.pop(sender)
            rounds = rounds + 1 if share_of_limit < 0.5 else 0
            if rounds < _PROBATION:
                self.bans[sender] = target, rounds


@dataclass(frozen=True)
class TriggerRepair(Step):
    """Trains the model to ignore the strongest patches for each class that has been aimed at.

    It moves no further than the median kept update.
    """

    detector: TriggerDetector

    def step(self, cohort: Cohort, combined: Weights | None) -> Weights | None:
        if combined is None or not self.detector.targets:
            return combined
        search, targets = self.detector.search, sorted(self.detector.targets)
        found = [search.invert(combined, targets, side) for side in (_SMALL, _LARGE)]
        kept = changes(cohort.model, cohort.kept_updates(), self.detector.context.parameters)
        reach = float(np.median(norms(kept)))
        return search.unlearn(combined, [*found, *self.detector.planted], reach)


def _mean(updates: Sequence[Update], like: Weights) -> Weights:
    models, counts = [u.weights for u in updates], [u.client_count for u in updates]
    return cast_like(weighted_mean(models, counts), like)


def _limits(figures: Vector, least: float) -> Vector:
    """For each class, what would stand out from the others' figures."""
    others = [np.quantile(np.delete(figures, n), 0.75) for n in range(len(figures))]
    return np.maximum(least, _STANDS_OUT * np.array(others))
