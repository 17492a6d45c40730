"""Central differential privacy: the equal mean of clipped updates, plus Gaussian noise."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from strategies.arrays import Vector, Weights, cast_like, flatten, unflatten
from strategies.base import Aggregator, Instruction, Outcome, Role, Verdict, checked
from strategies.buffers import measured_statistics, running_statistics
from strategies.context import StrategyContext
from strategies.updates import Update
from strategies.vectors import changes, clipping_factors, combined, norms


class NoisyMean(Aggregator):
    """With n updates d_i, clipping norm C and noise multiplier z (arXiv 1710.06963):

        step = (sum(d_i * min(1, C / |d_i|)) + N(0, (z * C)^2)) / n

    One sender adds at most C to the sum. That holds only because every update counts, and counts
    equally. `strategy` is therefore shown nothing but the noisy mean, from which it may step.
    """

    chain_role = Role.COMBINER
    counts_clients = True  # so that the tier above weighs no edge by its clients' example counts

    @checked
    def __init__(
        self,
        context: StrategyContext,
        strategy: Aggregator,
        *,
        noise_multiplier: NonNegativeFloat,
        clipping_norm: PositiveFloat,
        num_sampled_clients: PositiveInt | None = None,
    ) -> None:
        """`num_sampled_clients` is in stored configs. Each round's own count replaces it."""
        self.context, self.strategy = context, strategy
        self.noise_multiplier, self.clipping_norm = noise_multiplier, clipping_norm

    def instruct(self, number: int, offer: Instruction) -> list[Instruction]:
        return self.strategy.instruct(number, offer)

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        names, count = self._taken_from_senders(model), len(updates)
        steps = changes(model, updates, names)
        lengths = norms(steps)

        total = combined(clipping_factors(lengths, self.clipping_norm), steps)
        deviation = self._multiplier_for_sum(count) * self.clipping_norm
        total += self.context.rng.normal(0, deviation, len(total))
        mean = unflatten(flatten(model, names) + total / count, model, names)
        self._adapt(lengths)

        noisy = Update(sender=0, weights=mean, examples=count, client_count=count)
        stepped = self.strategy.aggregate(model, [noisy])
        if stepped.model is None:
            return Outcome(None)
        result = cast_like(stepped.model, model)
        for name in _variances(model) & set(names):
            # Noise can take a variance to zero or below, and BatchNorm divides by its root.
            result[name] = np.maximum(result[name], deviation / count)
        result |= measured_statistics(self.context, result)
        return Outcome(result, [Verdict(weight=1 / count)] * count)

    def _taken_from_senders(self, model: Weights) -> list[str]:
        """The arrays that are clipped and noised. Counters and other buffers stay as they are."""
        parameters = list(self.context.parameters)
        if self.context.can_run_model:
            # BatchNorm's statistics are measured here, which leaves the whole norm to training.
            return parameters
        return parameters + [name for name in running_statistics(model) if name not in parameters]

    def _multiplier_for_sum(self, count: int) -> float:
        return self.noise_multiplier

    def _adapt(self, lengths: Vector) -> None:
        """Set the next round's clipping norm. Here it is fixed."""


class AdaptiveNoisyMean(NoisyMean):
    """Moves C to a quantile q of the updates' lengths (Andrew et al., arXiv 1905.03871):

        unclipped = (number of updates with |d_i| <= C, plus N(0, s^2)) / n
        C = C * exp(-clip_norm_lr * (unclipped - q))

    The count spends privacy too, so the sum gets the larger multiplier (z^-2 - (2s)^-2)^-0.5.
    """

    @checked
    def __init__(
        self,
        context: StrategyContext,
        strategy: Aggregator,
        *,
        noise_multiplier: NonNegativeFloat,
        initial_clipping_norm: PositiveFloat = 0.1,
        target_clipped_quantile: Annotated[float, Field(ge=0, le=1)] = 0.5,
        clip_norm_lr: PositiveFloat = 0.2,
        clipped_count_stddev: NonNegativeFloat | None = None,
        num_sampled_clients: PositiveInt | None = None,
    ) -> None:
        super().__init__(
            context,
            strategy,
            noise_multiplier=noise_multiplier,
            clipping_norm=initial_clipping_norm,
        )
        self.target_clipped_quantile, self.clip_norm_lr = target_clipped_quantile, clip_norm_lr
        self.clipped_count_stddev = clipped_count_stddev
        if noise_multiplier and 2 * self._count_deviation(1) <= noise_multiplier:
            raise ValueError("clipped_count_stddev must be more than half of noise_multiplier")

    def _count_deviation(self, count: int) -> float:
        if self.clipped_count_stddev is not None:
            return self.clipped_count_stddev
        if not self.noise_multiplier:
            return 0.0
        # The paper's n / 20 is for many senders. With few, the count would spend all the privacy.
        return max(count / 20, self.noise_multiplier)

    def _multiplier_for_sum(self, count: int) -> float:
        if not self.noise_multiplier:
            return 0.0
        return (self.noise_multiplier**-2 - (2 * self._count_deviation(count)) ** -2) ** -0.5

    def _adapt(self, lengths: Vector) -> None:
        noise = self.context.rng.normal(0, self._count_deviation(len(lengths)))
        unclipped = (np.count_nonzero(lengths <= self.clipping_norm) + noise) / len(lengths)
        excess = unclipped - self.target_clipped_quantile
        self.clipping_norm *= math.exp(-self.clip_norm_lr * excess)


def _variances(model: Weights) -> set[str]:
    """A NumPyClient only numbers its arrays. There, BatchNorm's counter follows its variance."""
    found = {name for name in model if name.endswith("running_var")}
    for name, following in pairwise(model):
        is_counter = model[following].dtype.kind == "i" and model[following].size == 1
        if name.isdigit() and is_counter:
            found.add(name)
    return found
