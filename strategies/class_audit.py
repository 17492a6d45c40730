"""The class audit: drops senders that teach wrong labels, and limits what the others can do."""

from pydantic import PositiveFloat, PositiveInt

from strategies.base import checked
from strategies.buffers import TrustedBuffers
from strategies.class_match import ClassMatch
from strategies.context import StrategyContext
from strategies.pipeline import Bound, Filter, MeanOfChanges, Pipeline, Stages
from strategies.trusted_bounds import LimitEffect, LimitGrowth, LimitLength
from strategies.weighting import WeighByEffect, WeighByHarm

_HONEST_LENGTH = 2.0
"""For the same effect, an honest update is up to this many times as long as the trusted step."""


class ClassAudit(Pipeline):
    """Needs no attacker count, no honest majority, and nothing that a sender says of itself."""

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
        self.log_weights: dict[int, float] = {}

    def stages(self) -> Stages:
        context = self.context
        screens: list[Filter | Bound] = [
            LimitGrowth(context, sign=1),
            LimitEffect(context),
            ClassMatch(context, self.scores, self.history, self.threshold, self.probes),
            LimitGrowth(context, sign=-1),  # only now, since undoing the model is evidence
            LimitLength(context, self.bound * _HONEST_LENGTH),
            TrustedBuffers(context),
            WeighByEffect(context),
            WeighByHarm(context, self.log_weights),
        ]
        return Stages(screens=screens, combiner=MeanOfChanges())
