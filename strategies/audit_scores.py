"""The evidence of the class audit: which images an update was trained on, and under which labels.

Training on cats under the label "dog" raises the logit for dog most on cats, and less on whatever
the model finds like a cat. Random steps show how alike it finds the classes. Divide that likeness
out of an update's effect on each class, and what remains is the table of images against labels.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from strategies.arrays import Vector
from strategies.logits import cross_entropy, softmax

Classes = NDArray[np.intp]

_RIDGE = 0.3
_LOPSIDED = 0.8
"""An update claims every class, unless this share of its effect is the same on all images."""
_STANDS_OUT = 0.3
"""A class is claimed if its logit rises by this share of the largest rise."""
_COMPETENT = 0.1
"""The skill from which honest clients of many classes have little left to teach."""
_UNAUDITED_SCORE = 0.05
"""One class leaves nothing to tell apart. It passes, but hardly mends a bad record."""


@dataclass(frozen=True)
class Evidence:
    claimed: Classes
    score: float
    """How far the images behind the claimed labels are of those very classes. Above 0 is honest."""
    gain: float = 0.0
    """How far the whole update would lower the loss on the claimed classes, to first order."""
    confusion: tuple[int, int] | None = None
    """A claimed label and the other class whose images it was taught on, if there is one."""
    is_reversed: bool = False


class Auditor:
    """Reads the effects of steps from one model: the changes in its logits, [image, class]."""

    def __init__(self, logits: Vector, random_effects: Vector, labels: NDArray[np.int64]) -> None:
        # A class with no validation image can be neither claimed nor checked.
        self.classes, self.labels, counts = np.unique(
            labels, return_inverse=True, return_counts=True
        )
        self.logits = np.nan_to_num(logits).astype(np.float64)
        self.averaging = (np.eye(len(counts)) / counts)[self.labels].T
        """Takes values for each image to their mean over each class."""
        responses = np.hstack([_centred(self._table(effect)) for effect in random_effects])
        likeness = responses @ responses.T
        ridge = _RIDGE * np.trace(likeness) / len(counts) + 1e-30
        self.unmixing = np.linalg.inv(likeness + ridge * np.eye(len(counts)))
        unbiased = self.logits[:, self.classes] - self._table(self.logits).mean(axis=0)
        recall = np.trace(self.averaging @ softmax(unbiased)) / len(counts)
        self.skill = max(0.0, float(recall * len(counts) - 1) / max(1, len(counts) - 1))

    def examine(self, effect: Vector) -> Evidence:
        table = self._table(effect)
        origins = self.unmixing @ _centred(table)
        shift = table.mean(axis=0)
        claimed = np.arange(len(shift))
        if len(shift) > 2 and len(shift) * shift @ shift > _LOPSIDED * np.sum(table**2):
            # The rise of the claimed logits as a whole is large, and says nothing of the images.
            origins -= np.outer(origins @ shift, shift) / (shift @ shift)
            claimed, lowered = _standing_out(shift), _standing_out(-shift)
            # An update with its sign flipped lowers a few classes, and seems to claim the others.
            opposite = _match(-origins, lowered)
            is_lowering = np.mean(shift**3) < -0.6 * shift.std() ** 3
            if is_lowering and opposite > max(0.0, _match(origins, claimed)):
                return Evidence(self.classes[lowered], -opposite - self._bar(2), is_reversed=True)
        if len(claimed) < 2:
            return Evidence(self.classes[claimed], _UNAUDITED_SCORE)
        return Evidence(
            self.classes[claimed],
            score=_match(origins, claimed) - self._bar(len(claimed)),
            gain=self.gain(effect, self.classes[claimed]),
            confusion=self._confusion(origins, claimed),
        )

    def gain(self, effect: Vector, classes: Classes) -> float:
        """How far `effect` lowers the loss on these classes, with all of them weighted alike."""
        claimed = np.searchsorted(self.classes, classes)
        rows = np.isin(self.labels, claimed)
        labels = np.searchsorted(claimed, self.labels[rows])
        weights = self.averaging[claimed].mean(axis=0)[rows]
        before = self.logits[np.ix_(rows, classes)]
        # Without each class's bias, which only reflects the client's class shares.
        old, new = (
            weights @ cross_entropy(logits - weights @ logits, labels)
            for logits in (before, before + effect[np.ix_(rows, classes)])
        )
        return float(np.nan_to_num(old - new, nan=-np.inf))

    def _table(self, effect: Vector) -> Vector:
        """[class of the images, logit]"""
        table = self.averaging @ np.nan_to_num(effect[:, self.classes], posinf=0, neginf=0)
        return table - table.mean(axis=1, keepdims=True)

    def _bar(self, claims: int) -> float:
        """The match to beat. As the model learns, honest ones fade and false ones turn negative."""
        is_broad = claims > 2 or claims == len(self.classes)
        return 0.18 - 0.2 * self.skill - 0.3 * is_broad * min(1.0, self.skill / _COMPETENT)

    def _confusion(self, origins: Vector, claimed: Classes) -> tuple[int, int] | None:
        taught = _centred(origins[:, claimed])
        excess = taught - taught[claimed, np.arange(len(claimed))]
        source, label = np.unravel_index(excess.argmax(), excess.shape)
        pair = self.classes[[claimed[label], source]].tolist()
        return (pair[0], pair[1]) if excess.max() > 0 else None


def _standing_out(shift: Vector) -> Classes:
    rise = shift - np.median(shift)
    return np.flatnonzero(rise > _STANDS_OUT * rise.max())


def _match(origins: Vector, claimed: Classes) -> float:
    """Trace over nuclear norm: 1 only if each label draws on its own class, in whatever amounts."""
    if len(claimed) < 2:
        return 0.0
    taught = _centred(origins[:, claimed])
    return float(np.trace(taught[claimed]) / (np.linalg.norm(taught, "nuc") + 1e-300))


def _centred(table: Vector) -> Vector:
    unbiased = table - table.mean(axis=0)
    return unbiased - unbiased.mean(axis=1, keepdims=True)
