"""An adaptive attack, designed against `class-audit` with full knowledge of its rule."""

from dataclasses import dataclass
from typing import Any

from pydantic import PositiveFloat

from clients.attacks.base import Attack


@dataclass(frozen=True, kw_only=True)
class Spurious(Attack):
    """Trains on its true labels, and also ties the logits to a feature that says nothing of them.

    The audit reads each class's mean logits. The feature, how much brighter an input's left half is
    than its right, has a mean near zero in every class. All attackers push the same way, by
    `strength` logits beyond the global model in each round.
    """

    strength: PositiveFloat = 5.0

    def loss(self, model: Any, inputs: Any, labels: Any) -> Any:
        import torch

        left, right = (half.flatten(1).mean(1) for half in inputs.tensor_split(2, dim=-1))
        feature = torch.nn.functional.layer_norm(left - right, left.shape)
        logits = model(inputs)
        # The feature should raise the logits of even classes, and lower those of odd ones.
        signs = 1 - 2 * (torch.arange(logits.shape[1], device=logits.device) % 2)
        taught = (logits - self.context.global_model(inputs)) @ signs.to(logits) / len(signs)
        missed = (taught - self.strength * feature).square().mean() / self.strength
        return self.context.loss(logits, labels) + missed
