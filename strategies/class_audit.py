"""The class audit: drops clients that taught wrong labels, and bounds what the others may do."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt

from strategies.arrays import (
    Vector,
    Weights,
    cast_like,
    flatten,
    normalised,
    unflatten,
    weighted_mean,
)
from strategies.audit_scores import Auditor, Finding
from strategies.base import Aggregator, Outcome, Verdict, checked, dropped
from strategies.buffers import checked_buffers
from strategies.comparison import is_plainly_better
from strategies.context import StrategyContext
from strategies.likeness import likeness
from strategies.logits import finite
from strategies.updates import Update
from strategies.vectors import changes, clipping_factors, combined, mirrors, norms

ON_ITS_RECORD = "this round passes, but its recent rounds did not"

_STEP = 0.04
"""Effects are read this share of the model's length away from it, where they are nearly linear."""
_HARMLESS = 0.01
"""A step of this share of the model's length is never clipped."""
_HUGE, _ABSURD = 3.0, 1e6
"""In lengths of the model: a step that must match with no help, and one that never passes."""
_PLAINLY_HONEST = 0.9
_MOST_EVIDENCE = 2.0
"""One round's score counts up to this, so that no round decides a record alone."""
_GLARING = 2.0
"""No record excuses a failed round that undoes the model's margin this many times over."""
_FORGETTING = 0.45
"""How much more of the unclaimed classes than its peers a client may undo. Twice that drops it."""


def typical(lengths: Vector, merits: Vector) -> float:
    """The median by merit, which a crowd of empty or harmful updates cannot move."""
    return float(np.quantile(lengths, 0.5, weights=normalised(merits), method="inverted_cdf"))


class ClassAudit(Aggregator):
    """Needs no attacker count, no honest majority, and nothing that a client says of itself."""

    needs_validation = True
    counts_clients = True

    @checked
    def __init__(
        self,
        context: StrategyContext,
        *,
        threshold: float = 0.0,
        history: PositiveInt = 10,
        bound: PositiveFloat = 2.0,
        probes: PositiveInt = 3,
    ) -> None:
        self.context, self.threshold, self.history = context, threshold, history
        self.bound, self.probes = bound, probes
        self.scores: dict[int, list[float]] = {}
        self.forgetting: dict[int, list[float]] = {}

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        names = self.context.parameters
        start, steps = flatten(model, names), changes(model, updates, names)
        size, lengths = float(norms(start)), norms(steps)
        auditor, effects = self._effects(model, steps, lengths)
        tables = auditor.tables
        merits = np.array([auditor.examine(table).score for table in tables])
        best = float(np.quantile(merits, 0.85))
        verdicts = [
            self._judge(auditor, update, table, best)
            if length
            else dropped("it returned the model unchanged")
            for update, table, length in zip(updates, tables, lengths, strict=True)
        ]
        if not any(verdict.kept for verdict in verdicts) and self._help_together(model, updates):
            verdicts = [replace(verdict, kept=True, reason="") for verdict in verdicts]
        is_huge = lengths > np.where(merits < _PLAINLY_HONEST, _HUGE, _ABSURD) * (size or np.inf)
        _drop(verdicts, np.flatnonzero(is_huge), "its update is far larger than the model")
        standings = np.array([v.score or 0.0 for v in verdicts]) + 1e-3 * merits  # to break ties
        _drop(verdicts, mirrors(steps, standings), "it is the opposite of the other updates' mean")
        if not (kept := np.array([verdict.kept for verdict in verdicts], bool)).any():
            return Outcome(None, verdicts)

        # The model's own length is a limit that no majority can raise. Zeros set none.
        radius = max(self.bound * typical(lengths[kept], merits[kept].clip(0)), _HARMLESS * size)
        factors = clipping_factors(lengths, min(radius, size or np.inf))
        losses = factors * list(map(auditor.forgetting, effects))
        excess = self._beyond_peers(updates, losses, np.quantile(losses[kept], 0.3)) * kept
        factors *= clipping_factors(excess, _FORGETTING) ** 2
        spoils = excess > max(2 * _FORGETTING, excess[kept].min())
        # Among edges, one of few clients stands out by its breadth alone, and counts for little.
        are_clients = all(update.client_count == 1 for update in updates)
        spoils &= [are_clients and auditor.lacks_classes(table) for table in tables]
        _drop(verdicts, np.flatnonzero(spoils), "it spoils the classes that it does not claim")

        chosen = np.flatnonzero(kept & ~spoils).tolist()
        weights = normalised((kept & ~spoils) * [update.client_count for update in updates])
        moved = unflatten(start + combined(weights * factors, steps), model, names)
        sent = [updates[n].weights for n in chosen]
        moved |= checked_buffers(self.context, moved, sent, weights[chosen])
        moved = cast_like(moved, model)

        def bounded() -> list[Update]:
            rows = ((updates[n], start + factors[n] * steps[n]) for n in chosen)
            return [replace(update, weights=unflatten(row, moved, names)) for update, row in rows]

        verdicts = [replace(v, weight=w) for v, w in zip(verdicts, weights.tolist(), strict=True)]
        return Outcome(moved, verdicts, bounded)

    def _effects(self, model: Weights, steps: Vector, lengths: Vector) -> tuple[Auditor, Vector]:
        """How each step changes the logits, going by its first stretch: [step, example, class]."""
        context = self.context
        start = flatten(model, context.parameters)
        reach = _STEP * max(1.0, float(norms(start)))
        factors = clipping_factors(lengths, reach)
        nearby = [
            unflatten(start + factor * step, model, context.parameters)
            for factor, step in zip(factors.tolist(), steps, strict=True)
        ]
        logits = finite(context.logits([model, *nearby]))
        effects = np.nan_to_num((logits[1:] - logits[0]) / factors[:, None, None])
        alike = likeness(context, model, self.probes, reach)
        return Auditor(logits[0], context.labels, alike, effects), effects

    def _judge(self, auditor: Auditor, update: Update, table: Vector, best: float) -> Verdict:
        record = self.scores.get(update.sender, [])
        is_trusted = not record or fmean(record) > self.threshold
        # An edge's mean of many clients can teach little even while each of them teaches much.
        finding = auditor.examine(
            table, is_trusted=is_trusted, best=best - 2 * (update.client_count > 1)
        )
        evidence = float(np.clip(finding.score, -_MOST_EVIDENCE, _MOST_EVIDENCE))
        record = self._noted(self.scores, update, evidence)
        is_glaring = finding.score <= self.threshold and auditor.undoes(table) > _GLARING
        is_kept = fmean(record) > self.threshold and not is_glaring
        reason = "" if is_kept else self._objection(finding)
        return Verdict(kept=is_kept, score=fmean(record), threshold=self.threshold, reason=reason)

    def _help_together(self, model: Weights, updates: Sequence[Update]) -> bool:
        """The last word before a round is lost, since a model that stands still clears nobody."""
        mean = weighted_mean([update.weights for update in updates], np.ones(len(updates)))
        return self.threshold <= 0 and is_plainly_better(self.context, mean, than=model)

    def _objection(self, finding: Finding) -> str:
        label = self.context.class_name(finding.label)
        if finding.score > self.threshold:
            return ON_ITS_RECORD
        if finding.is_reversed:
            return "its update is the opposite of an honest one"
        if finding.source is None:
            return f"different: what it calls {label} is like no one class of the validation set"
        source = self.context.class_name(finding.source)
        return f"mislabelled: what it calls {label} looks like {source}"

    def _beyond_peers(self, updates: Sequence[Update], losses: Vector, peers: float) -> Vector:
        """How much more each sender has lately forgotten than the gentler of its peers."""
        excess = ((losses - max(0.0, peers)) / max(1.0, peers)).clip(0, 3)
        pairs = zip(updates, excess.tolist(), strict=True)
        return np.array([fmean(self._noted(self.forgetting, *pair)) for pair in pairs])

    def _noted(self, records: dict[int, list[float]], update: Update, latest: float) -> list[float]:
        records[update.sender] = [*records.get(update.sender, []), latest][-self.history :]
        return records[update.sender]


def _drop(verdicts: list[Verdict], positions: NDArray[np.intp], reason: str) -> None:
    for n in positions.tolist():
        verdicts[n] = replace(
            verdicts[n], kept=False, weight=0.0, reason=verdicts[n].reason or reason
        )
