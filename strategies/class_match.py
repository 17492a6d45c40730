"""Drops senders that have taught labels on the examples of other classes.

Training on cats under the label "dog" raises the logit for dog most on cats, and less on whatever
the model finds like a cat. Divide that likeness out of an update's effect on each class, and what
remains is its table of origins: examples against labels. An honest client's lies on the diagonal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

import numpy as np

from strategies.arrays import Vector
from strategies.base import Verdict, dropped
from strategies.codes import Code
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from strategies.evidence import NUDGE, Evidence, evidence_on, trusted_step
from strategies.likeness import ClassMeans, likeness
from strategies.logits import centred, softmax
from strategies.pipeline import Filter
from strategies.vectors import norms

_RIDGE = 0.3
"""Keeps the division by the likeness from magnifying noise between classes that look alike."""
_CLAIM_SIZE = 1.2
"""Claims are read from an effect of at most this many logits, so that none hides another."""
_WEAK = 0.25
"""An update far smaller than the trusted step proves nothing. It is credited with this share."""
_DOUBT = 0.5
"""Data that merely looks different also undoes some of the model's margin between two classes."""
_BAR = 0.9
"""The match to beat for a sender of few classes, which might hold others than it claims."""
_MOST_EVIDENCE = 2.0
"""One round's score counts up to this, so that no round decides a record alone."""


@dataclass(frozen=True)
class Finding:
    score: float
    """Above 0, nothing shows that the labels were taught on the wrong examples."""
    label: int
    """The class that it teaches worst."""
    source: int | None
    """The other class that this label was plainly taught on, if there is one."""


class Origins:
    """Reads effects on the logits as tables of [class of the examples, label]."""

    def __init__(self, evidence: Evidence, means: ClassMeans, alike: Vector) -> None:
        self.means, self.classes = means, means.classes
        self.known, self.trusted = means(evidence.logits), means(evidence.trusted_effect)
        self.logits, count = centred(evidence.logits), len(alike)
        centring = np.eye(count) - 1 / count
        # A client's class shares move a logit on all examples, and most on the most typical.
        typical = alike.mean(axis=1) + 1e-300
        without_shares = np.eye(count) - typical[:, None] / typical.sum()
        distinct = centring @ without_shares @ alike @ centring
        ridge = _RIDGE * np.trace(distinct) / count + 1e-30
        self.unmixing = np.linalg.solve(distinct + ridge * np.eye(count), centring) @ without_shares

    def examine(self, effect: Vector) -> Finding:
        """score = (trace(own) + credit) / spread(own) - 0.9 * (the share of classes it lacks)"""
        means = self.means(effect - self._echo(effect) * self.logits)
        claims = self._claims(means)
        own, known, trusted = (self._table(m, claims) for m in (means, self.known, self.trusted))
        margin = max(0, np.trace(known)) / max(1, len(own) - 1)
        credit = _WEAK * _spread(trusted) + _DOUBT * margin
        # Claims on a class with no validation example cannot be checked, and raise no bar.
        lacking = np.maximum(0, 1 - len(claims) * claims).mean() * claims[self.classes].sum()

        source, label = np.unravel_index((own - np.diag(own)).argmax(), own.shape)
        is_plain = source != label and _stands_out(own[:, label], int(source))
        return Finding(
            score=float((np.trace(own) + credit) / _spread(own) - _BAR * lacking),
            label=int(self.classes[label]),
            source=int(self.classes[source]) if is_plain else None,
        )

    def _echo(self, effect: Vector) -> float:
        """How far an effect only enlarges the model's own logits, in the median class.

        Anyone can make the model surer of what it already says, so that proves nothing. With two
        classes it is also all that an honest update can do, and cannot be told apart.
        """
        if len(self.classes) <= 2:
            return 0.0
        shares = np.sum(centred(effect) * self.logits, axis=0) / (
            np.sum(self.logits**2, axis=0) + 1e-300
        )
        return max(0.0, float(np.median(shares)))

    def _claims(self, means: Vector) -> Vector:
        """The class shares that an update speaks for: what the model predicts after it."""
        scale = _CLAIM_SIZE / max(_CLAIM_SIZE, float(means.std()))
        return softmax(self.known - self.known.mean(axis=0) + scale * means).mean(axis=0)

    def _table(self, means: Vector, claims: Vector) -> Vector:
        origins = self.unmixing @ means
        return ((origins - (origins @ claims)[:, None]) * claims)[:, self.classes]


@dataclass(frozen=True)
class ClassMatch(Filter):
    """Keeps a sender while the mean of its last `history` scores is above the threshold."""

    context: StrategyContext
    scores: dict[int, list[float]]
    history: int
    threshold: float
    probes: int

    def judge(self, cohort: Cohort) -> Sequence[Verdict]:
        evidence = evidence_on(cohort, self.context)
        reach = NUDGE * float(norms(trusted_step(cohort, self.context)))
        alike = likeness(self.context, cohort.model, self.probes, reach)
        origins = Origins(evidence, ClassMeans(self.context.labels), alike)
        verdicts = []
        for n, update in enumerate(cohort.updates):
            if cohort.lengths[n]:
                verdicts.append(self._verdict(update.sender, origins.examine(evidence.effects[n])))
            else:
                verdicts.append(dropped(Code.UNCHANGED))
        return verdicts

    def _verdict(self, sender: int, finding: Finding) -> Verdict:
        latest = float(np.clip(np.nan_to_num(finding.score), -_MOST_EVIDENCE, _MOST_EVIDENCE))
        self.scores[sender] = [*self.scores.get(sender, []), latest][-self.history :]
        standing = fmean(self.scores[sender])
        verdict = Verdict(score=standing, threshold=self.threshold)
        if standing > self.threshold:
            return verdict
        if finding.score > self.threshold:
            return verdict.overruled(Code.BAD_RECORD)
        label = self.context.class_name(finding.label)
        if finding.source is None:
            return verdict.overruled(Code.DIFFERENT, label=label)
        source = self.context.class_name(finding.source)
        return verdict.overruled(Code.MISLABELLED, label=label, source=source)


def _spread(table: Vector) -> float:
    """The standard deviation of the trace, were the rows shuffled."""
    return float(np.sqrt(np.sum(table**2) / max(1, len(table) - 1) + 1e-300))


def _stands_out(values: Vector, position: int) -> bool:
    """Whether this value is larger than the largest of as many normal ones would be by luck."""
    return bool(values[position] > NormalDist().inv_cdf(1 - 1 / (len(values) + 1)) * values.std())
