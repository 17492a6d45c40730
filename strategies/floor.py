"""The last stage of the global server's round: which model to go on from, and which to publish.

Whatever was sent, the published model is not plainly worse than an earlier one, nor than the
reserve: a model that is trained on the validation examples alone, and that no sender can touch.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from strategies.arrays import Vector, Weights
from strategies.comparison import PLAINLY, calibrated, errors, lead
from strategies.context import StrategyContext
from strategies.logits import finite

FOLDS = 5
_LIKELY = 1.0
"""Publishing another model loses no training, so a lead of one standard error is enough."""
_RESERVE_PATIENCE = 4
"""The reserve's training ends after this many rounds without a better model."""


@dataclass(frozen=True, kw_only=True)
class Choice:
    from_round: int
    """The round that gave the model to publish, or 0 for the reserve."""
    stand_in: Weights | None = None
    """That model, unless it is the candidate."""
    back_to: Weights | None = None
    """What to go on training from, in place of the candidate."""


class Floor:
    def __init__(
        self, context: StrategyContext, folds: NDArray[np.int64], *, calibrates: bool = True
    ) -> None:
        """`folds` gives each validation example's fold, or -1 if candidates are trained on it."""
        self.context, self.folds, self.calibrates = context, folds, calibrates
        self.best: Weights = {}
        self.best_round = 0
        self.best_errors: Vector = np.zeros(0)
        self.bad_rounds, self.patience = 0, 1

        self.reserve: Weights = {}
        self.reserve_round = 0
        self.reserve_errors: Vector = np.zeros(0)
        self.in_training: dict[int | None, Weights] = {}
        """The next reserve under None, and under each fold a copy that never sees that fold."""

    def choose(self, number: int, start: Weights, candidate: Weights) -> Choice:
        """`start` is the model that the run began with."""
        if number <= self.reserve_round + _RESERVE_PATIENCE:
            self._train_reserve(number, start)
        else:
            self.in_training = {}
        own = self._errors(self._logits(candidate))
        if not self.best or own.sum() <= self.best_errors.sum():
            self.best, self.best_round, self.best_errors = candidate, number, own
            self.patience = 1

        shortfall = lead(self.best_errors, over=own)
        back_to = self.best if self._gives_up(is_spoilt=shortfall > PLAINLY) else None
        is_behind = shortfall > _LIKELY
        if lead(self.reserve_errors, over=self.best_errors if is_behind else own) > _LIKELY:
            return Choice(from_round=0, stand_in=self.reserve, back_to=back_to)
        if is_behind:
            return Choice(from_round=self.best_round, stand_in=self.best, back_to=back_to)
        return Choice(from_round=number)

    def _gives_up(self, is_spoilt: bool) -> bool:
        """Go back at once. If that happens again, wait twice as long, in case it is only a dip."""
        self.bad_rounds = self.bad_rounds + 1 if is_spoilt else 0
        if self.bad_rounds < self.patience:
            return False
        self.bad_rounds, self.patience = 0, 2 * self.patience
        return True

    def _train_reserve(self, number: int, start: Weights) -> None:
        """Train for one more round, and take the result if its cross-validated errors are lower."""
        train, models = self.context.train, self.in_training
        models[None] = train(models.get(None, start))
        seen = self._logits(models[None])
        unseen = seen.copy()
        for fold in np.unique(self.folds[self.folds >= 0]).tolist():
            is_held = self.folds == fold
            if not is_held.all():
                models[fold] = train(models.get(fold, start), rows=np.flatnonzero(~is_held))
            unseen[is_held] = self._logits(models.get(fold, start))[is_held]
        # The copies speak for the reserve, unless it alone has diverged.
        found = max(self._errors(unseen), self._errors(seen), key=np.sum)
        if not self.reserve or found.sum() < self.reserve_errors.sum():
            self.reserve, self.reserve_round, self.reserve_errors = models[None], number, found

    def _logits(self, model: Weights) -> Vector:
        """As the model would give them once published."""
        [logits] = self.context.logits([model])
        return calibrated(logits, self.context.labels) if self.calibrates else finite(logits)

    def _errors(self, logits: Vector) -> Vector:
        is_unseen = self.folds >= 0
        return errors(logits[is_unseen], self.context.labels[is_unseen])
