"""The class audit: keeps clients that trained on the classes they claim, and bounds their steps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from strategies.arrays import Vector, Weights, flatten, normalised, unflatten
from strategies.audit_scores import Auditor, Evidence
from strategies.base import Aggregator, Outcome, Verdict, checked
from strategies.context import StrategyContext
from strategies.updates import Update
from strategies.vectors import changes, clipping_factors, combined, norms

_STEP = 0.01
"""Effects are read this share of the model's length away from it, where they are still linear."""
_HARMFUL, _RUINOUS = -0.3, -1.0
"""Gains that no good record excuses: in a round that fails the audit, and in any round."""
_UNAUDITED_REACH = 0.25
"""The share of the bound left to a one-class update, where others could be audited."""


def objection(evidence: Evidence, threshold: float) -> str:
    """Why a client's record is too poor, as far as this round shows."""
    if evidence.score > threshold:
        return "this round passes, but its recent rounds did not"
    if evidence.is_reversed:
        return "its update is the opposite of an honest one"
    if evidence.confusion:
        return "what it calls class {} looks like class {}".format(*evidence.confusion)
    return "its update teaches too little about the classes that it claims"


def typical(lengths: Vector, merits: Vector) -> float:
    """The median by merit, which a crowd of empty or harmful updates cannot move."""
    return float(np.quantile(lengths, 0.5, weights=normalised(merits), method="inverted_cdf"))


class ClassAudit(Aggregator):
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

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        auditor, evidence = self._examine(model, updates)
        verdicts = [
            self._judge(model, auditor, *pair) for pair in zip(updates, evidence, strict=True)
        ]
        kept = {i: found for i, found in enumerate(evidence) if verdicts[i].kept}
        if not kept:
            return Outcome(None, verdicts)
        shares = normalised([updates[i].client_count for i in kept])
        for i, share in zip(kept, shares.tolist(), strict=True):
            verdicts[i] = replace(verdicts[i], weight=share)
        chosen = [updates[i] for i in kept]
        limits = list(self._limits(model, chosen, list(kept.values())))

        def moved(weights: Vector) -> Weights:
            """The model after the bounded steps, in these amounts."""
            result = model
            for names, steps, factors in limits:
                result = unflatten(
                    flatten(model, names) + combined(weights * factors, steps), result, names
                )
            return result

        def bounded() -> list[Update]:
            alone = np.eye(len(chosen))
            return [replace(update, weights=moved(alone[n])) for n, update in enumerate(chosen)]

        return Outcome(moved(shares), verdicts, bounded)

    def _examine(self, model: Weights, updates: Sequence[Update]) -> tuple[Auditor, list[Evidence]]:
        names = self.context.parameters
        start, steps = flatten(model, names), changes(model, updates, names)
        probes = self.context.rng.standard_normal((self.probes, len(start)), dtype=np.float32)
        reach = _STEP * max(1.0, float(norms(start)))
        factors = clipping_factors(np.concatenate([norms(steps), norms(probes)]), reach)
        nearby = [
            unflatten(start + factor * step, model, names)
            for factor, step in zip(factors.tolist(), [*steps, *probes], strict=True)
        ]
        logits = self.context.logits([model, *nearby])
        effects = (logits[1:] - logits[0]) / factors[:, None, None]
        auditor = Auditor(logits[0], effects[len(steps) :], self.context.labels)
        return auditor, [auditor.examine(effect) for effect in effects[: len(steps)]]

    def _judge(
        self, model: Weights, auditor: Auditor, update: Update, evidence: Evidence
    ) -> Verdict:
        scores = [*self.scores.get(update.sender, []), evidence.score][-self.history :]
        self.scores[update.sender] = scores
        names = self.context.parameters
        length = norms(changes(model, [update], names)[0])
        least_gain = _RUINOUS if evidence.score > self.threshold else _HARMFUL
        reason = ""
        if not length:
            reason = "it returned the model unchanged"
        elif fmean(scores) <= self.threshold:
            reason = objection(evidence, self.threshold)
        elif len(evidence.claimed) < 2 and length > 3 * _size(model, names):
            reason = "it claims one class, with an update far larger than the model"
        elif evidence.gain < least_gain:  # only an estimate, so the model has the last word
            [logits] = self.context.logits([update.weights])
            if auditor.gain(logits - auditor.logits, evidence.claimed) < least_gain:
                reason = "it tells its own classes apart far worse than the global model"
                scores[-1] = min(scores[-1], _HARMFUL)
        return Verdict(
            kept=not reason,
            weight=0.0,
            score=fmean(scores),
            threshold=self.threshold,
            reason=reason,
        )

    def _limits(
        self, model: Weights, updates: Sequence[Update], evidence: Sequence[Evidence]
    ) -> Iterator[tuple[Sequence[str], Vector, Vector]]:
        """For the parameters, and for each buffer: the steps, and what clips each."""
        merits = np.array([max(0.0, found.gain) for found in evidence])
        audited = np.array([len(found.claimed) > 1 for found in evidence])
        reach = np.where(audited | ~audited.any(), 1.0, _UNAUDITED_REACH)
        parameters = self.context.parameters
        for names in (parameters, *([name] for name in model if name not in parameters)):
            steps = changes(model, updates, names)
            lengths = norms(steps)
            radius = self.bound * typical(lengths, merits)
            if names is parameters:  # a limit that no majority can raise
                radius = min(radius, _size(model, names))
            yield names, steps, clipping_factors(lengths, radius * reach)


def _size(model: Weights, names: Sequence[str]) -> float:
    """The length of the parameters. A model of zeros sets no limit, or it could never move."""
    return float(norms(flatten(model, names))) or np.inf
