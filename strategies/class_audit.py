"""The class audit: drops clients that taught wrong labels, and bounds what the others may do."""

from pydantic import PositiveFloat, PositiveInt

from strategies.audit_stages import (
    Audit,
    ClassMatch,
    Clipping,
    Forgetting,
    Mirrors,
    Oversized,
    Records,
    ShortenForgetful,
    Spoilers,
)
from strategies.base import checked
from strategies.buffers import TrustedBuffers
from strategies.context import StrategyContext
from strategies.pipeline import Bound, Filter, MeanOfChanges, Pipeline, Stages


class ClassAudit(Pipeline):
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

    def stages(self) -> Stages:
        audit = Audit(self.context, self.probes)
        forgetting = Forgetting(audit, Records(self.forgetting, self.history))
        screens: list[Filter | Bound] = [
            ClassMatch(audit, Records(self.scores, self.history), self.threshold),
            Oversized(audit),
            Mirrors(audit),
            Clipping(audit, self.bound),
            Spoilers(forgetting),
            ShortenForgetful(forgetting),
            TrustedBuffers(self.context),
        ]
        return Stages(screens=screens, combiner=MeanOfChanges())
