"""The updates of one round, on their way through one strategy's stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from strategies.arrays import Vector, Weights, flatten, normalised, unflatten, weighted_mean
from strategies.base import Verdict
from strategies.codes import Code
from strategies.updates import Update
from strategies.vectors import changes, combined, norms

Shared = TypeVar("Shared")


@dataclass(frozen=True)
class Cohort:
    """Dropped updates stay in it, so that position n means the same sender to every stage."""

    model: Weights
    """The model that the senders started from."""
    parameters: Sequence[str]
    updates: Sequence[Update]
    """As they came. `kept_updates` gives them as they have been bounded."""
    verdicts: Sequence[Verdict]
    factors: Vector | None = None
    """What bounds have multiplied each change by. Applying it late saves copying every update."""
    buffers: Weights | None = None
    """Those that a bound has put in place of every sender's own."""
    _shared: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Weights, parameters: Sequence[str], updates: Sequence[Update]) -> "Cohort":
        return cls(model, parameters, updates, [Verdict()] * len(updates))

    def once(self, compute: Callable[..., Shared], *arguments: Any) -> Shared:
        """`compute(*arguments)`, worked out for the first stage that asks and kept for the rest."""
        if compute not in self._shared:
            self._shared[compute] = compute(*arguments)
        return self._shared[compute]

    @property
    def start(self) -> Vector:
        """The model's parameters as one vector."""
        return self.once(flatten, self.model, self.parameters)

    @property
    def changes(self) -> Vector:
        """A row for each update: its parameters minus the model's, or what `with_changes` gave."""
        return self.once(changes, self.model, self.updates, self.parameters)

    @property
    def arrays(self) -> list[slice]:
        """Where each array of parameters lies in `start`, and in a row of `changes`."""
        ends = accumulate((self.model[name].size for name in self.parameters), initial=0)
        return [slice(start, end) for start, end in pairwise(ends)]

    @property
    def lengths(self) -> Vector:
        return self.once(norms, self.changes)

    @property
    def bounded_lengths(self) -> Vector:
        return self.lengths if self.factors is None else self.factors * self.lengths

    @property
    def kept(self) -> NDArray[np.bool_]:
        return np.array([verdict.kept is not False for verdict in self.verdicts], bool)

    @property
    def shares(self) -> Vector:
        """Each kept client's share is equal, but for its trust. An edge has all its clients'."""
        return normalised(self.kept * [u.client_count * u.trust for u in self.updates])

    def dropping(self, mask: ArrayLike, code: Code, **details: object) -> list[Verdict]:
        """The verdicts with these updates dropped too. An earlier reason stands."""
        return [
            verdict.overruled(code, **details) if is_dropped else verdict
            for verdict, is_dropped in zip(self.verdicts, np.asarray(mask), strict=True)
        ]

    def weighted(self, shares: Vector) -> list[Verdict]:
        pairs = zip(self.verdicts, shares.tolist(), strict=True)
        return [replace(verdict, weight=share) for verdict, share in pairs]

    def rescaled(self, factors: Vector) -> "Cohort":
        return replace(self, factors=factors if self.factors is None else self.factors * factors)

    def trusting(self, factors: Vector) -> "Cohort":
        """With each sender's share multiplied by its factor."""
        pairs = zip(self.updates, factors.tolist(), strict=True)
        return replace(self, updates=[replace(u, trust=u.trust * factor) for u, factor in pairs])

    def with_changes(self, rows: Vector) -> "Cohort":
        """With these in place of `changes`, for a bound that does more than shorten them."""
        shared = self._shared | {changes: rows, norms: norms(rows)}
        return replace(self, factors=np.ones(len(rows)), _shared=shared)

    def bounded_change(self, n: int) -> Vector:
        return self.changes[n] if self.factors is None else float(self.factors[n]) * self.changes[n]

    def mean_change(self, shares: Vector) -> Vector:
        return combined(shares if self.factors is None else shares * self.factors, self.changes)

    def moved_by(self, change: Vector, shares: Vector) -> Weights:
        """The model with this change to its parameters, and with the senders' mean buffers."""
        buffers = self.buffers
        if buffers is None:
            names = [name for name in self.model if name not in self.parameters]
            sent = [{name: update.weights[name] for name in names} for update in self.updates]
            buffers = weighted_mean(sent, shares)
        return unflatten(self.start + change, self.model | buffers, self.parameters)

    def kept_updates(self) -> list[Update]:
        return [self._bounded(n) for n in np.flatnonzero(self.kept).tolist()]

    def _bounded(self, n: int) -> Update:
        weights = self.updates[n].weights | (self.buffers or {})
        if self.factors is not None:
            moved = self.start + self.factors[n] * self.changes[n]
            weights = unflatten(moved, weights, self.parameters)
        return replace(self.updates[n], weights=weights)
