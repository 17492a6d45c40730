"""Finds where a model's frozen feature extractor ends, and computes features with it."""

from typing import Any

import torch
from pydantic import BaseModel
from torch import nn

from clients.data.examples import Images, Shape
from clients.models import zoo
from clients.models.features import Features
from clients.training.jobs import normalise
from clients.training.plain import seeded, weights_of
from strategies.arrays import digest


class FeatureExtractor(BaseModel, frozen=True):
    """A frozen model up to its last linear layer. Training needs only its features."""

    width: int
    head: str
    """The layer that is trained. Empty if a model of its own follows the backbone."""
    digest: str


def find_extractor(module: nn.Module, frozen: set[str], shape: Shape) -> FeatureExtractor | None:
    """None unless all is frozen but one linear layer, which gives the logits."""
    if not frozen:
        return None
    name = zoo.head_of(module)
    head, trained = module.get_submodule(name), module.state_dict().keys() - frozen
    if type(head) is not nn.Linear or trained != {f"{name}.weight", f"{name}.bias"}:
        return None
    with seeded(0), torch.no_grad():
        logits, features = _logits_and_features(module, torch.randn(2, *shape))
        if features.ndim != 2 or not torch.allclose(head(features), logits):
            return None
    frozen_digest = digest(weights_of(module, frozen))
    return FeatureExtractor(width=head.in_features, head=name, digest=frozen_digest)


@torch.no_grad()
def extract(
    module: nn.Module, images: Images, device: torch.device, channels_last: bool
) -> Features:
    inputs = normalise(torch.tensor(images, device=device).permute(0, 3, 1, 2).float())
    _, features = _logits_and_features(module, inputs if channels_last else inputs.contiguous())
    return features.cpu().numpy()


def _logits_and_features(module: nn.Module, inputs: torch.Tensor) -> tuple[Any, torch.Tensor]:
    """The features are what the model's head is given."""
    seen: list[torch.Tensor] = []
    head = module.get_submodule(zoo.head_of(module))
    with head.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        return module.eval()(inputs), seen[-1]
