"""The evidence of the class audit: which examples an update was trained on, under which labels.

Training on cats under the label "dog" raises the logit for dog most on cats, and less on whatever
the model finds like a cat. Divide that likeness out of an update's effect on each class, and what
remains is the table of examples against labels. An honest client's lies on the diagonal.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from strategies.arrays import Vector, normalised
from strategies.logits import softmax

_RIDGE = 0.3
_CLAIM_SIZE = 1.2
"""Claims are read from an effect of at most this many logits, so that none hides another."""
_BAR = 0.9
"""The match to beat, for a client that might be holding other classes than it claims."""
_DOUBT = 0.65
"""The share of what the model knows that a client may undo, if its data is merely different."""
_NOISE, _EARLY_NOISE, _PLAIN = 0.1, 0.3, 0.4
"""With two classes: shares of the model's margin, or of a usual update's effect while that is the
larger, that are chance, and the share that counts as a score of 1."""
_LAG = 2.5
"""How far an update may score below the best of its peers, unless it teaches plainly itself."""
_RIVALRY, _MOST_RIVALRY = 1.5, 2.5
"""What a plain match with a wrong class counts against the right one, and at most."""
_FEW = 0.2
_SKEWED = -0.6
"""Below this skewness, the few logits that stand out in an update are ones that it lowers."""


@dataclass(frozen=True)
class Finding:
    score: float
    """Above 0, the update's labels were taught on examples of those very classes."""
    label: int
    """The class that it teaches worst."""
    source: int | None = None
    """The other class that this label was plainly taught on, if there is one."""
    is_reversed: bool = False


class ClassMeans:
    """From logits for each example to tables of [class of the examples, logit]."""

    def __init__(self, labels: NDArray[np.int64]) -> None:
        # A class with no validation example has no row, so claims on it cannot be checked.
        self.classes, rows, counts = np.unique(labels, return_inverse=True, return_counts=True)
        self._averaging = (np.eye(len(counts)) / counts)[rows].T

    def __call__(self, logits: Vector) -> Vector:
        table = self._averaging @ logits
        return table - table.mean(axis=-1, keepdims=True)


class Auditor:
    """Reads the tables of updates' effects, against the global model's own table."""

    def __init__(
        self, logits: Vector, labels: NDArray[np.int64], likeness: Vector, effects: Vector
    ) -> None:
        self.logits, self.means = logits.astype(np.float64), ClassMeans(labels)
        self.known, self.classes, count = self.means(logits), self.means.classes, len(likeness)
        centring = np.eye(count) - 1 / count
        # A client's class shares move a logit on all examples, and most on the most typical.
        typical = likeness.mean(axis=1) + 1e-300
        without_shares = np.eye(count) - typical[:, None] / typical.sum()
        distinct = centring @ without_shares @ likeness @ centring
        ridge = _RIDGE * np.trace(distinct) / count + 1e-30
        unmixing = np.linalg.solve(distinct + ridge * np.eye(count), centring)
        self._unmixing, self._known_origins = unmixing @ without_shares, unmixing @ self.known
        self.tables = self.means(effects)

    def examine(self, table: Vector, *, is_trusted: bool = False, best: float = 0.0) -> Finding:
        """`best` is what the best of the client's peers score, with no benefit of the doubt."""
        finding, shift = self._match(table, self._claims(table), is_trusted, best), table.mean(0)
        if np.mean(shift**3) < _SKEWED * shift.std() ** 3:  # as when an update's sign is flipped
            lowered = self._claims(-table)
            if (other := self._match(table, lowered, is_trusted, best)).score < finding.score:
                return replace(other, is_reversed=self._match(-table, lowered, False, 0).score > 0)
        return finding

    def undoes(self, table: Vector) -> float:
        """How many times over an update undoes the model's margin between its claimed classes."""
        shares = self._claims(table)[self.classes]
        contrast = np.diag(shares) * shares.sum() - np.outer(shares, shares)
        known, change = (np.sum(contrast * each[:, self.classes]) for each in (self.known, table))
        return float(-change / known) if known > 0 else 0.0

    def lacks_classes(self, table: Vector) -> bool:
        return bool(_unclaimed(self._claims(table)).mean() > _FEW)

    def forgetting(self, effect: Vector) -> float:
        """The share of the model's own answers that `effect` undoes, among unclaimed classes."""
        if len(effect) < effect.shape[1]:  # with fewer examples than classes it would be chance
            return 0.0
        shares = normalised(_unclaimed(self._claims(self.means(effect))))
        before, change = (each - each.mean(axis=0) for each in (self.logits, effect))
        before -= (before @ shares)[:, None]
        known = np.sum(before**2, axis=0) @ shares
        return float(-np.sum(before * change, axis=0) @ shares / known) if known > 1e-12 else 0.0

    def _claims(self, table: Vector) -> Vector:
        """The class shares that an update speaks for: what the model predicts after it."""
        scale = _CLAIM_SIZE / max(_CLAIM_SIZE, float(table.std()))
        return softmax(self.known - self.known.mean(axis=0) + scale * table).mean(axis=0)

    def _match(self, table: Vector, claims: Vector, is_trusted: bool, best: float) -> Finding:
        own, known = self._origins(table, claims)
        if not own.any():
            return Finding(_BAR, int(claims.argmax()))
        source, label = np.unravel_index((own - np.diag(own)).argmax(), own.shape)
        is_plain = len(own) < 5 or own[source, label] > 1.5 * own[:, label].std()
        return Finding(
            self._by_size(own, known, is_trusted)
            if len(own) == 2
            else self._by_pattern(own, known, claims, is_trusted, best),
            int(self.classes[label]),
            int(self.classes[source]) if is_plain and source != label else None,
        )

    def _origins(self, table: Vector, claims: Vector) -> tuple[Vector, Vector]:
        """The update's and the model's own table of examples against labels, over those claimed."""
        own, known = (
            ((origins - (origins @ claims)[:, None]) * claims)[:, self.classes]
            for origins in (self._unmixing @ table, self._known_origins)
        )
        return own, known

    @cached_property
    def _usual_size(self) -> float:
        sizes = (np.trace(self._origins(table, self._claims(table))[0]) for table in self.tables)
        return float(np.median(np.abs(list(sizes))))

    def _by_size(self, own: Vector, known: Vector, is_trusted: bool) -> float:
        """Two classes give one number and no pattern, so only its size can tell it from chance."""
        margin, usual = max(0.0, float(np.trace(known))), self._usual_size
        allowed = (_DOUBT if is_trusted else _NOISE) * margin + _EARLY_NOISE * max(
            0.0, usual - margin
        )
        unit = _PLAIN * max(margin, usual) + 1e-300
        return min(1.0, float(np.trace(own) + allowed) / unit)

    def _by_pattern(
        self, own: Vector, known: Vector, claims: Vector, is_trusted: bool, best: float
    ) -> float:
        lacking, doubt, undone = float(_unclaimed(claims).mean()), 0.0, 0.0
        if is_trusted and np.trace(known) > 0:
            doubt, undone = _DOUBT, max(0.0, -float(np.sum(own * known) / np.sum(known**2)))
        # A client of most classes may have nothing left to teach, unless its peers plainly do.
        favoured = own + min(doubt, 6 * undone + (1 - lacking) ** 3) * known
        lenient = _diagonal(favoured) - (1 - lacking) * min(
            _MOST_RIVALRY, _RIVALRY * _rivals(favoured)
        )
        strict = _diagonal(own + min(doubt, 1.5 * undone) * known) + max(
            lacking - 1, _LAG - best if best > 0 else np.inf
        )
        return float(min(lenient, strict) - _BAR * lacking * claims[self.classes].sum())


def _diagonal(table: Vector) -> float:
    """The trace, in standard deviations of what shuffling the rows would give."""
    return float(np.trace(table) / _spread(table))


def _rivals(table: Vector) -> float:
    """The same for each label's likeliest other class, beyond what the luckiest of them gives."""
    others = np.where(np.eye(len(table), dtype=bool), -np.inf, table).max(axis=0)
    luck = table.std(axis=0) * NormalDist().inv_cdf(1 - 0.6 / len(table))
    return max(0.0, float(np.sum(others - luck) / _spread(table)))


def _spread(table: Vector) -> float:
    return float(np.sqrt(np.sum(table**2) / max(1, len(table) - 1) + 1e-300))


def _unclaimed(claims: Vector) -> Vector:
    """For each class, from 0 if it has an even share or more to 1 if it has none."""
    return np.maximum(0, 1 - len(claims) * claims)
