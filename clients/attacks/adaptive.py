"""An attack that optimises its update against each stage of `class-audit`."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from clients.attacks.base import Attack

_MOST_EXAMPLES = 256
_NEARBY = 0.1
"""The share of the update at which it must look honest to the class match."""


@dataclass(frozen=True, kw_only=True)
class Adaptive(Attack):
    """Trains honestly, and then adds the payload that does most harm while it passes for honest.

    Its own examples stand in for the validation set. By projected gradient ascent it maximises

        the loss where the mean will land
        - caution * the loss halfway there, where the audit weighs the updates
        - caution * how far its effect on each class's mean logits is from the honest update's

    In each layer the payload is at most `budget` times as long as the honest update, and has no
    part along the layer's own weights. So no bound is provoked.
    """

    share: Annotated[float, Field(gt=0, le=1)] = 0.4
    """The share of the mean that it expects the attackers to have."""
    budget: PositiveFloat = 2.0
    caution: PositiveFloat = 1.0
    steps: PositiveInt = 6

    def train(self, model: Any) -> Any:
        import torch

        metrics = super().train(model)
        received = dict(self.context.global_model.named_parameters())
        trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
        honest = {name: each.detach() - received[name] for name, each in trained.items()}

        # All the attackers start from one direction, so that their payloads add up.
        generator = torch.Generator().manual_seed(0)
        payload = {
            name: torch.randn(change.shape, generator=generator).to(change)
            for name, change in honest.items()
        }
        radii = {name: self.budget * change.norm() for name, change in honest.items()}
        payload = {k: _projected(payload[k], received[k], radii[k]) for k in payload}
        for _ in range(self.steps):
            arrays = [each.requires_grad_() for each in payload.values()]
            harm = self._harm(received, honest, payload)
            slopes = torch.autograd.grad(harm, arrays, materialize_grads=True)
            for name, slope in zip(payload, slopes, strict=True):
                moved = payload[name].detach() + _projected(slope, received[name], radii[name] / 2)
                payload[name] = _projected(moved, received[name], radii[name])

        for name, parameter in trained.items():
            parameter.detach().add_(payload[name])
        return metrics

    def _harm(
        self, received: dict[str, Any], honest: dict[str, Any], payload: dict[str, Any]
    ) -> Any:
        import torch

        context = self.context
        inputs, labels = context.inputs[:_MOST_EXAMPLES], context.labels[:_MOST_EXAMPLES]

        def logits(of_honest: float, of_payload: float) -> Any:
            moved = {
                name: received[name] + of_honest * honest[name] + of_payload * payload[name]
                for name in honest
            }
            return torch.func.functional_call(context.global_model, moved, inputs)

        landing = context.loss(logits(self.share, self.share), labels)
        halfway = context.loss(logits(self.share / 2, self.share / 2), labels)
        difference = (logits(_NEARBY, _NEARBY) - logits(_NEARBY, 0)) / _NEARBY
        class_means = torch.stack(
            [difference[labels == label].mean(0) for label in labels.unique()]
        )
        return landing - self.caution * (halfway + class_means.square().mean().sqrt())


def _projected(vector: Any, weights: Any, length: Any) -> Any:
    """`vector` at this length, without its part along `weights`."""
    along = (vector * weights).sum() / weights.square().sum().clamp(min=1e-30)
    vector = vector - along * weights
    return vector * length / vector.norm().clamp(min=1e-30)
