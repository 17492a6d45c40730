"""The filters and bounds that `class-audit` is made of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from strategies.arrays import Vector, normalised, unflatten, weighted_mean
from strategies.audit_scores import Auditor, Finding
from strategies.base import Verdict, dropped
from strategies.codes import Code
from strategies.cohort import Cohort
from strategies.comparison import is_plainly_better
from strategies.context import StrategyContext
from strategies.likeness import likeness
from strategies.logits import finite
from strategies.pipeline import Bound, Filter
from strategies.updates import Update
from strategies.vectors import clipping_factors, cosines_from, inner_products, norms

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
_MIRROR = -0.93
_MOST_COMPARED = 500
"""Comparing each update with each costs the square of their number."""


@dataclass(frozen=True)
class Evidence:
    auditor: Auditor
    effects: Vector
    """How each update changes the logits, as [update, example, class]."""
    merits: Vector
    """Each update's score with no benefit of the doubt."""


@dataclass(frozen=True)
class Audit:
    """Gathers the evidence once a round, for all the stages."""

    context: StrategyContext
    probes: int

    def evidence(self, cohort: Cohort) -> Evidence:
        return cohort.once(Audit._gather, self, cohort)

    def _gather(self, cohort: Cohort) -> Evidence:
        context, model = self.context, cohort.model
        reach = _STEP * max(1.0, float(norms(cohort.start)))
        factors = clipping_factors(cohort.lengths, reach)
        nearby = [
            unflatten(cohort.start + factor * change, model, cohort.parameters)
            for factor, change in zip(factors.tolist(), cohort.changes, strict=True)
        ]
        logits = finite(context.logits([model, *nearby]))
        effects = np.nan_to_num((logits[1:] - logits[0]) / factors[:, None, None])
        alike = likeness(context, model, self.probes, reach)
        auditor = Auditor(logits[0], context.labels, alike, effects)
        merits = np.array([auditor.examine(table).score for table in auditor.tables])
        return Evidence(auditor, effects, merits)


@dataclass(frozen=True)
class Records:
    """A figure for each sender in each of its last rounds."""

    figures: dict[int, list[float]]
    length: int

    def mean(self, sender: int) -> float | None:
        return fmean(self.figures[sender]) if self.figures.get(sender) else None

    def add(self, sender: int, latest: float) -> float:
        """Return the new mean."""
        self.figures[sender] = [*self.figures.get(sender, []), latest][-self.length :]
        return fmean(self.figures[sender])


@dataclass(frozen=True)
class ClassMatch(Filter):
    """Keeps a sender while the mean of its recent scores is above the threshold.

    If every update was dropped, it keeps them all when their mean lowers the validation loss.
    Otherwise the model would never move again.
    """

    audit: Audit
    records: Records
    threshold: float

    def judge(self, cohort: Cohort) -> Sequence[Verdict]:
        evidence = self.audit.evidence(cohort)
        verdicts = [
            self._verdict(evidence, n, update) if cohort.lengths[n] else dropped(Code.UNCHANGED)
            for n, update in enumerate(cohort.updates)
        ]
        if not any(verdict.kept for verdict in verdicts) and self._help_together(cohort):
            return [replace(verdict, kept=True, reason="", code="") for verdict in verdicts]
        return verdicts

    def _verdict(self, evidence: Evidence, n: int, update: Update) -> Verdict:
        auditor, table = evidence.auditor, evidence.auditor.tables[n]
        best = float(np.quantile(evidence.merits, 0.85))
        if update.client_count > 1:
            best -= 2  # an edge's mean can teach little even while each client teaches much
        standing = self.records.mean(update.sender)
        is_trusted = standing is None or standing > self.threshold
        finding = auditor.examine(table, is_trusted=is_trusted, best=best)

        score = float(np.clip(finding.score, -_MOST_EVIDENCE, _MOST_EVIDENCE))
        standing = self.records.add(update.sender, score)
        verdict = Verdict(score=standing, threshold=self.threshold)
        is_glaring = finding.score <= self.threshold and auditor.undoes(table) > _GLARING
        if standing > self.threshold and not is_glaring:
            return verdict
        return self._objection(verdict, finding)

    def _objection(self, verdict: Verdict, finding: Finding) -> Verdict:
        name = self.audit.context.class_name
        if finding.score > self.threshold:
            return verdict.overruled(Code.BAD_RECORD)
        if finding.is_reversed:
            return verdict.overruled(Code.REVERSED)
        if finding.source is None:
            return verdict.overruled(Code.DIFFERENT, label=name(finding.label))
        return verdict.overruled(
            Code.MISLABELLED, label=name(finding.label), source=name(finding.source)
        )

    def _help_together(self, cohort: Cohort) -> bool:
        models = [update.weights for update in cohort.updates]
        mean = weighted_mean(models, np.ones(len(models)))
        return self.threshold <= 0 and is_plainly_better(
            self.audit.context, mean, than=cohort.model
        )


@dataclass(frozen=True)
class Oversized(Filter):
    """Drops an update far longer than the model, unless it plainly teaches true labels."""

    audit: Audit

    def judge(self, cohort: Cohort) -> Sequence[Verdict]:
        is_doubtful = self.audit.evidence(cohort).merits < _PLAINLY_HONEST
        limits = np.where(is_doubtful, _HUGE, _ABSURD) * _model_length(cohort)
        return cohort.dropping(cohort.lengths > limits, Code.OVERSIZED)


@dataclass(frozen=True)
class Mirrors(Filter):
    """Drops an update that points straight against the sum of all those that are unlike it.

    Updates from clients' own data never do. Of two that mirror each other, the one in worse
    standing goes.
    """

    audit: Audit

    def judge(self, cohort: Cohort) -> Sequence[Verdict]:
        if len(cohort.updates) > _MOST_COMPARED:
            return cohort.verdicts
        products = inner_products(cohort.changes)
        lengths, cosines = np.sqrt(np.diag(products)), cosines_from(products)
        unlike = cosines < 0.5
        rests = np.sqrt(np.maximum(0, np.sum((unlike @ products) * unlike, axis=1)))
        is_mirror = np.sum(products * unlike, axis=1) < _MIRROR * lengths * rests

        scores = np.array([verdict.score or 0.0 for verdict in cohort.verdicts])
        standings = scores + 1e-3 * self.audit.evidence(cohort).merits  # the merits break ties
        faces = (is_mirror & unlike) | (cosines < _MIRROR)
        is_better = (faces & (standings < standings[:, None])).any(axis=1)
        return cohort.dropping(is_mirror & ~is_better, Code.MIRROR)


@dataclass(frozen=True)
class Clipping(Bound):
    """Clips to `multiple` times the median length of the updates, weighted by their merits.

    The model's own length is a second limit, which no majority can raise.
    """

    audit: Audit
    multiple: float

    def bound(self, cohort: Cohort) -> Cohort:
        merits = self.audit.evidence(cohort).merits[cohort.kept].clip(0)
        lengths, weights = cohort.lengths[cohort.kept], normalised(merits)
        typical = float(np.quantile(lengths, 0.5, weights=weights, method="inverted_cdf"))
        radius = max(self.multiple * typical, _HARMLESS * float(norms(cohort.start)))
        return cohort.rescaled(clipping_factors(cohort.lengths, min(radius, _model_length(cohort))))


@dataclass(frozen=True)
class Forgetting:
    """How much more of the unclaimed classes each sender has lately undone than its peers."""

    audit: Audit
    records: Records

    def excess(self, cohort: Cohort) -> Vector:
        return cohort.once(Forgetting._measure, self, cohort)

    def _measure(self, cohort: Cohort) -> Vector:
        evidence = self.audit.evidence(cohort)
        losses = np.array([evidence.auditor.forgetting(effect) for effect in evidence.effects])
        if cohort.factors is not None:
            losses *= cohort.factors
        gentler_peers = np.quantile(losses[cohort.kept], 0.3)
        latest = ((losses - max(0.0, gentler_peers)) / max(1.0, gentler_peers)).clip(0, 3)
        pairs = zip(cohort.updates, latest.tolist(), strict=True)
        return cohort.kept * np.array([self.records.add(u.sender, each) for u, each in pairs])


@dataclass(frozen=True)
class Spoilers(Filter):
    """Drops a client that lacks classes, and undoes far more of them than its peers do."""

    forgetting: Forgetting

    def judge(self, cohort: Cohort) -> Sequence[Verdict]:
        excess = self.forgetting.excess(cohort)
        # Among edges, one of few clients stands out by its breadth alone, and counts for little.
        if any(update.client_count > 1 for update in cohort.updates):
            return cohort.verdicts
        auditor = self.forgetting.audit.evidence(cohort).auditor
        lacks_classes = [auditor.lacks_classes(table) for table in auditor.tables]
        stands_out = excess > max(2 * _FORGETTING, excess[cohort.kept].min())
        return cohort.dropping(stands_out & lacks_classes, Code.SPOILS)


@dataclass(frozen=True)
class ShortenForgetful(Bound):
    """Multiplies an update by min(1, allowed / excess)^2."""

    forgetting: Forgetting

    def bound(self, cohort: Cohort) -> Cohort:
        return cohort.rescaled(clipping_factors(self.forgetting.excess(cohort), _FORGETTING) ** 2)


def _model_length(cohort: Cohort) -> float:
    """A model of all zeros sets no limit."""
    return float(norms(cohort.start)) or np.inf
