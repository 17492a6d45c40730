"""Finding the patch that most turns inputs toward a class, and training it out of a model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from strategies.arrays import Vector, Weights
from strategies.context import StrategyContext
from strategies.torch_context import is_large

Forward = Callable[[Tensor], Tensor]

_SEARCH_STEPS, _SEARCH_BATCH = 15, 8
_UNLEARNING_STEPS, _UNLEARNING_BATCH = 10, 32
_PROBES = 48


@dataclass(frozen=True)
class Triggers:
    """A row for each trigger: its class, where it covers an input, and with what."""

    targets: Tensor
    masks: Tensor
    patterns: Tensor

    @classmethod
    def joined(cls, parts: Sequence["Triggers"]) -> "Triggers":
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, rows: Tensor) -> "Triggers":
        return Triggers(self.targets[rows], self.masks[rows], self.patterns[rows])

    def __len__(self) -> int:
        return len(self.targets)

    def logits(self, model: Forward, inputs: Tensor) -> Tensor:
        """For each trigger, the mean of its class's logit on these inputs once they are stamped."""
        stamped = torch.lerp(inputs, self.patterns[:, None], self.masks[:, None])
        logits = _centred(model(stamped.flatten(0, 1))).unflatten(0, (len(self), -1)).mean(1)
        return logits.gather(1, self.targets[:, None])[:, 0]


class TriggerSearch:
    """Finds, measures and unlearns patches, on one round's sample of the validation inputs."""

    def __init__(self, context: StrategyContext) -> None:
        if not (context.module and context.inputs):
            raise ValueError("trigger-scan needs the model itself: use StrategyContext.from_torch")
        self.context, self.module, self.inputs = context, context.module, context.inputs
        self.probes = self._draw(_PROBES)
        self.is_image = self.probes.ndim == 4
        over = (0, 2, 3) if self.is_image else (0,)
        low, high = self.probes.amin(over, True), self.probes.amax(over, True)
        beyond = 0 if self.is_image else (high - low) / 3  # a column can hold what none has held
        self.low, self.high = low - beyond, high + beyond

    def invert(
        self, model: Weights, targets: list[int] | None, side: float, against: Weights | None = None
    ) -> Triggers:
        """A patch for each target, or for every class, that raises it most in `model`.

        `side` is a share of the image's. In a table, a patch is that share squared of the columns.
        """
        with self.module(model) as module, torch.enable_grad():
            other = {k: self.probes.new_tensor(v) for k, v in (against or {}).items()}

            def forward(inputs: Tensor) -> Tensor:
                before = torch.func.functional_call(module, other, inputs.clone()) if other else 0
                return module(inputs) - before

            classes = targets or range(module(self.probes[:2].clone()).shape[1])
            groups = torch.tensor(classes, device=self.probes.device).split(_at_once(module))
            return Triggers.joined([self._ascend(forward, group, side) for group in groups])

    def responses(self, model: Weights, parts: Sequence[Triggers]) -> tuple[Vector, Vector]:
        """The logits on clean inputs, and how far each trigger raises its class's."""
        triggers = Triggers.joined(parts)
        with self.module(model) as module, torch.no_grad():
            clean = _centred(module(self.probes.clone()))
            groups = torch.arange(len(triggers)).split(_at_once(module))
            stamped = torch.cat([triggers[rows].logits(module, self.probes) for rows in groups])
            rise = stamped - clean.mean(0)[triggers.targets]
        return clean.cpu().numpy(), rise.cpu().numpy()

    def unlearn(self, model: Weights, parts: Sequence[Triggers], reach: float) -> Weights:
        """Move the parameters by at most `reach`, to answer stamped inputs as clean ones were."""
        triggers = Triggers.joined(parts)
        batches = [self._draw(_UNLEARNING_BATCH) for _ in range(_UNLEARNING_STEPS)]
        with self.module(model) as module, torch.enable_grad():
            parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
            answers = [module(batch.clone()).detach().softmax(1) for batch in batches]
            for batch, answer in zip(batches, answers, strict=True):
                each = triggers[torch.randint(len(triggers), (len(batch),))]
                logits = module(torch.cat([batch, torch.lerp(batch, each.patterns, each.masks)]))
                loss = F.kl_div(logits.log_softmax(1), answer.repeat(2, 1), reduction="batchmean")
                gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
                length = float(torch.stack([g.norm() for g in gradients]).norm()) + 1e-12
                # Polyak's step, which shrinks with what is left to unlearn.
                rate = min(loss.item() / length, reach / _UNLEARNING_STEPS) / length
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.detach().sub_(rate * gradient)
            state = module.state_dict()
            return model | {k: state[k].cpu().numpy().copy() for k in self.context.parameters}

    def _ascend(self, model: Forward, targets: Tensor, side: float) -> Triggers:
        """By gradient ascent on each patch's place and content."""
        shape = self.probes.shape[1:]
        sides = [max(1, round(side * length)) for length in shape[1:]]
        spots = (1, *np.subtract(shape[1:], sides) + 1) if self.is_image else shape
        place = self.probes.new_zeros(len(targets), *spots, requires_grad=True)
        content = self.probes.new_zeros(len(targets), *shape, requires_grad=True)

        def triggers() -> Triggers:
            odds = place.flatten(1).softmax(1).view_as(place)
            if self.is_image:
                masks = F.conv_transpose2d(odds, odds.new_ones(1, 1, *sides))
            else:
                masks = (odds * math.ceil(side**2 * shape.numel())).clamp(max=1)
            return Triggers(
                targets, masks, torch.lerp(self.low, self.high, (2 * content).sigmoid())
            )

        adam = torch.optim.Adam([place, content], 0.5, (0.5, 0.9), eps=1e-12, maximize=True)
        for _ in range(_SEARCH_STEPS):
            adam.zero_grad()
            rise = triggers().logits(model, self._draw(_SEARCH_BATCH)).sum()
            rise.backward(inputs=[place, content])
            adam.step()
        with torch.no_grad():
            return triggers()

    def _draw(self, count: int) -> Tensor:
        return self.inputs(self.context.rng.integers(len(self.context.labels), size=count))


def _at_once(model: nn.Module) -> int:
    """How many triggers share a pass."""
    return 2 if is_large(model) else 16


def _centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(dim=-1, keepdim=True)
