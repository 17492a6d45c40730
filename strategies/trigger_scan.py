"""Bans clients that teach a backdoor, and trains what they planted out of the model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveFloat

from strategies.arrays import Vector, Weights, cast_like, normalised, weighted_mean
from strategies.base import Aggregator, Outcome, Verdict, checked
from strategies.context import StrategyContext
from strategies.updates import Update
from strategies.vectors import changes, norms

if TYPE_CHECKING:
    from strategies.triggers import Triggers, Workbench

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


class TriggerScan(Aggregator):
    """A backdoor is a small patch that moves a logit further than whole inputs differ."""

    needs_validation = True
    blends = True

    @checked
    def __init__(self, context: StrategyContext, *, threshold: PositiveFloat = 2.0) -> None:
        self.context, self.threshold = context, threshold
        self.bans: dict[int, tuple[int, int]] = {}
        """For each sender: the class that it aimed at, and its clean rounds since."""
        self.targets: set[int] = set()

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        from strategies.triggers import Workbench

        bench = Workbench(self.context)
        planted = self._planted(bench, model, updates)
        scores, limits, targets = self._scores(bench, model, updates, planted)
        worst = (scores / limits).argmax(axis=1).tolist()
        for update, row, n in zip(updates, scores, worst, strict=True):
            self._note(update.sender, targets[n], row[n] / limits[n])
        shares = normalised([u.client_count * (u.sender not in self.bans) for u in updates])
        verdicts = [
            self._verdict(update.sender, share, float(row[n]), float(limits[n]))
            for update, share, row, n in zip(updates, shares.tolist(), scores, worst, strict=True)
        ]
        if not (kept := [update for update in updates if update.sender not in self.bans]):
            return Outcome(None, verdicts)
        mean = _mean(kept, model)
        if self.targets:
            found = [bench.invert(mean, sorted(self.targets), side) for side in (_SMALL, _LARGE)]
            reach = float(np.median(norms(changes(model, kept, self.context.parameters))))
            mean = bench.unlearn(mean, [*found, *planted], reach)
        return Outcome(mean, verdicts)

    def _planted(
        self, bench: "Workbench", model: Weights, updates: Sequence[Update]
    ) -> list["Triggers"]:
        """What the banned clients are teaching now, which shows best against the global model."""
        if not (banned := [update for update in updates if update.sender in self.bans]):
            return []
        targets = sorted({self.bans[update.sender][0] for update in banned})
        taught = _mean(banned, model)
        return [bench.invert(taught, targets, side, against=model) for side in (_SMALL, _LARGE)]

    def _scores(
        self,
        bench: "Workbench",
        model: Weights,
        updates: Sequence[Update],
        planted: list["Triggers"],
    ) -> tuple[Vector, Vector, list[int]]:
        """[update, trigger], and each trigger's limit and class."""
        admitted = [update for update in updates if update.sender not in self.bans]
        found = bench.invert(_mean(admitted or updates, model), None, _SMALL)
        triggers, count = [found, *planted], len(found)
        targets = [target for each in triggers for target in each.targets.tolist()]
        clean, rise = bench.responses(model, triggers)
        stands_out = rise[:count] > _limits(rise[:count], 3 * clean.std())
        self.targets.update(np.flatnonzero(stands_out).tolist())
        rows = []
        for update in updates:
            its_clean, its_rise = bench.responses(update.weights, triggers)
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

    def _verdict(self, sender: int, share: float, score: float, limit: float) -> Verdict:
        if sender not in self.bans:
            return Verdict(weight=share, score=score, threshold=limit)
        name = self.context.class_name(self.bans[sender][0])
        reason = f"backdoor: it taught a small patch that turns anything into {name}"
        return Verdict(kept=False, weight=0.0, score=score, threshold=limit, reason=reason)


def _mean(updates: Sequence[Update], like: Weights) -> Weights:
    models, counts = [u.weights for u in updates], [u.client_count for u in updates]
    return cast_like(weighted_mean(models, counts), like)


def _limits(figures: Vector, least: float) -> Vector:
    """For each class, what would stand out from the others' figures."""
    others = [np.quantile(np.delete(figures, n), 0.75) for n in range(len(figures))]
    return np.maximum(least, _STANDS_OUT * np.array(others))
