"""FLTrust, after Cao, Fang, Liu and Gong (arXiv 2012.13995)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat

from strategies.arrays import Vector, flatten, normalised
from strategies.base import Verdict, checked
from strategies.codes import Code
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from strategies.pipeline import Bound, Filter, MeanOfChanges, Pipeline, Stages
from strategies.vectors import norms

_TINY = 1e-30


class FLTrust(Pipeline):
    """Trusts each update g_i as far as it points the way of training on the validation set, g_0.

    step = alpha * sum(t_i * g_i * |g_0| / |g_i|) / sum(t_i), with t_i = max(0, cos(g_i, g_0))
    """

    needs_validation = True

    @checked
    def __init__(self, context: StrategyContext, *, alpha: PositiveFloat = 1.0) -> None:
        self.context, self.alpha = context, alpha

    def stages(self) -> Stages:
        screens: list[Filter | Bound] = [
            CosineFilter(self.context),
            RescaleToReference(self.context, self.alpha),
        ]
        return Stages(screens=screens, combiner=MeanByTrust())


@dataclass(frozen=True)
class CosineFilter(Filter):
    """Scores each update by cos(g_i, g_0), and drops it unless that is positive."""

    context: StrategyContext

    def judge(self, cohort: Cohort) -> Sequence[Verdict]:
        reference = cohort.once(_reference, self.context, cohort)
        products = np.einsum("ij,j->i", cohort.changes, reference, dtype=np.float64)
        lengths = np.maximum(cohort.lengths, _TINY) * max(float(norms(reference)), _TINY)
        cosines = (products / lengths).tolist()
        scored = [Verdict(score=cosine, threshold=0.0) for cosine in cosines]
        return [
            verdict if cosine > 0 else verdict.overruled(Code.POINTS_AWAY)
            for verdict, cosine in zip(scored, cosines, strict=True)
        ]


@dataclass(frozen=True)
class RescaleToReference(Bound):
    """Gives each update the length alpha * |g_0|."""

    context: StrategyContext
    alpha: float

    def bound(self, cohort: Cohort) -> Cohort:
        length = self.alpha * norms(cohort.once(_reference, self.context, cohort))
        return cohort.rescaled(length / np.maximum(cohort.lengths, _TINY))


class MeanByTrust(MeanOfChanges):
    def shares(self, cohort: Cohort) -> Vector:
        return normalised([max(0.0, verdict.score or 0.0) for verdict in cohort.verdicts])


def _reference(context: StrategyContext, cohort: Cohort) -> Vector:
    return flatten(context.train(cohort.model), cohort.parameters) - cohort.start
