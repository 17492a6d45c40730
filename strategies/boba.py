"""BOBA, after Bao, Wu and He (arXiv 2208.12932) and their code, github.com/baowenxuan/BOBA."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, NonPositiveFloat, PositiveInt

from strategies.arrays import Vector, flatten
from strategies.base import Verdict, checked
from strategies.codes import Code
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from strategies.pipeline import Bound, Filter, MeanOfChanges, Pipeline, Stages
from strategies.vectors import inner_products

_MOST_EXAMPLES = 100_000
"""Reported counts size the server's training, and a lying majority must not make it endless."""
_ROUNDING = 1e-10
"""A direction with less than this share of the largest variance is only rounding error."""


class Boba(Pipeline):
    """An honest update is about sum(p_z * g_z): its label shares p times each class's update g_z.

    With c classes and n senders of which f may attack:

    1. Fit an affine subspace of c - 1 dimensions to the g_z. Fit it again to the n - f updates
       nearest to it, until those stay the same.
    2. Project everything onto it, and solve x_i = sum(p_iz * g_z) with sum(p_iz) = 1.
    3. Keep the senders with min(p_iz) >= p_min, or at least the n - f for which it is highest.
       The step is the mean of their projections.
    """

    needs_validation = True

    @checked
    def __init__(
        self,
        context: StrategyContext,
        *,
        num_malicious_nodes: NonNegativeInt = 0,
        p_min: NonPositiveFloat = -0.5,
        iterations: PositiveInt = 20,
        steps: PositiveInt | None = None,
    ) -> None:
        self.context, self.num_malicious_nodes = context, num_malicious_nodes
        self.p_min, self.iterations, self.steps = p_min, iterations, steps

    def stages(self) -> Stages:
        return Stages(screens=[SimplexFilter(self), Projection(self)], combiner=MeanOfChanges())

    def honest_count(self, cohort: Cohort) -> int:
        attackers = self.context.attackers_among(cohort.updates, self.num_malicious_nodes)
        return len(cohort.updates) - attackers


@dataclass(frozen=True)
class Subspace:
    """An affine subspace. Its centre and its axes are weighted sums of the points."""

    centre: Vector
    """[point]"""
    axes: Vector
    """[axis, point]"""
    coordinates: Vector
    """[point, axis]: where each point's projection lies."""
    squared_distances: Vector
    """[point]: how far each point lies from its projection."""

    @classmethod
    def fitted(cls, products: Vector, chosen: NDArray[np.int64], dimensions: int) -> "Subspace":
        """The truncated SVD of the `chosen` points, from the inner products of all the points."""
        identity = np.eye(len(products))
        centre = identity[chosen].mean(axis=0)
        offsets = identity - centre
        centred = offsets @ products @ offsets.T
        variances, directions = np.linalg.eigh(centred[np.ix_(chosen, chosen)])
        largest = variances.argsort()[::-1][:dimensions]
        largest = largest[variances[largest] > _ROUNDING * abs(variances).max()]
        unit = directions[:, largest] / np.sqrt(variances[largest])
        coordinates = centred[:, chosen] @ unit
        squared_distances = np.diag(centred) - (coordinates**2).sum(axis=1)
        return cls(centre, unit.T @ offsets[chosen], coordinates, squared_distances)


def _honest_subspace(boba: Boba, cohort: Cohort) -> Subspace:
    """Step 1. The points are the senders' updates, followed by the classes'."""
    senders, vertices = len(cohort.updates), _class_updates(boba.context, cohort, boba.steps)
    products = inner_products(np.vstack([cohort.changes, *vertices]))
    chosen, dimensions = np.arange(senders, len(products)), len(vertices) - 1
    subspace = Subspace.fitted(products, chosen, dimensions)
    for _ in range(boba.iterations):
        nearest = subspace.squared_distances[:senders].argsort()[: boba.honest_count(cohort)]
        if set(nearest) == set(chosen):
            break
        chosen, subspace = nearest, Subspace.fitted(products, nearest, dimensions)
    return subspace


@dataclass(frozen=True)
class SimplexFilter(Filter):
    """Steps 2 and 3. A sender's score is the lowest of its estimated label shares."""

    boba: Boba

    def judge(self, cohort: Cohort) -> Sequence[Verdict]:
        coordinates = cohort.once(_honest_subspace, self.boba, cohort).coordinates
        # The column of ones makes each sender's shares sum to 1.
        points = np.column_stack([coordinates, np.ones(len(coordinates))])
        senders, vertices = np.split(points, [len(cohort.updates)])
        lowest = (senders @ np.linalg.pinv(vertices)).min(axis=1)
        threshold = min(self.boba.p_min, float(np.sort(lowest)[-self.boba.honest_count(cohort)]))
        verdicts = []
        for share in lowest.tolist():
            verdict = Verdict(score=share, threshold=threshold)
            if share < threshold:
                verdict = verdict.overruled(Code.OUTSIDE_SIMPLEX)
            verdicts.append(verdict)
        return verdicts


@dataclass(frozen=True)
class Projection(Bound):
    """Puts each kept update's projection onto the honest subspace in its place."""

    boba: Boba

    def bound(self, cohort: Cohort) -> Cohort:
        subspace = cohort.once(_honest_subspace, self.boba, cohort)
        senders = len(cohort.updates)
        # The last fit was to senders alone, so the classes' updates have no weight in these sums.
        mixing = (subspace.centre + subspace.coordinates @ subspace.axes)[:senders, :senders]
        mixing[~cohort.kept] = 0  # a dropped update may be long enough to overflow
        return cohort.with_changes(mixing.astype(cohort.changes.dtype) @ cohort.changes)


def _class_updates(context: StrategyContext, cohort: Cohort, steps: int | None) -> list[Vector]:
    """For each class, g_z: what a client of the median size would send if it had only that class.

    The class's validation examples are repeated or cut to that size, so that the server takes as
    many steps as such a client does, unless `steps` says how many.
    """
    median = np.median([update.examples / update.client_count for update in cohort.updates])
    size = int(np.clip(median, 2, _MOST_EXAMPLES))  # BatchNorm cannot train on one example
    vertices: list[Vector] = []
    for label in np.unique(context.labels):
        rows = np.resize(context.rng.permutation(np.flatnonzero(context.labels == label)), size)
        trained = context.train(cohort.model, rows=rows, steps=steps)
        vertices.append(flatten(trained, cohort.parameters) - cohort.start)
    return vertices
