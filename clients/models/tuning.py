"""Fits a model made for other inputs to ours, and freezes the parts that must not train."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clients.models.zoo import WeightsError, head_of


def adapt_inputs(
    model: nn.Module, *, channels: int | None, size: int | None, mean: Any, std: Any
) -> None:
    """Have `model` see (pixel - mean) / std at this size, for pixels from 0 to 1."""
    centre, spread = (
        torch.tensor(usual if given is None else given, dtype=torch.float32).reshape(-1, 1, 1)
        for given, usual in ((mean, 0.5), (std, 0.25))
    )
    scale, shift = 0.25 / spread, (0.5 - centre) / spread

    def adapt(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        [x] = inputs
        if channels == 1:
            x = x.mean(dim=1, keepdim=True)
        if size and x.shape[2:] != (size, size):
            x = F.interpolate(x, size, mode="bilinear", antialias=size < max(x.shape[2:]))
        x = x.expand(-1, channels or -1, -1, -1)
        return x if mean is None and std is None else x * scale.to(x) + shift.to(x)

    model.register_forward_pre_hook(adapt)


def freeze(model: nn.Module, train: str | Sequence[str]) -> set[str]:
    """Freeze all but `train`: `all`, `head` or patterns. Returns the names of the frozen arrays."""
    named = dict(model.named_parameters(remove_duplicate=False))
    if train != "all":
        patterns = [train] if isinstance(train, str) else train
        chosen = {name for pattern in patterns for name in _matching(model, pattern, list(named))}
        for name, parameter in named.items():
            parameter.requires_grad_(parameter.requires_grad and name in chosen)
    frozen = {name for name, parameter in named.items() if not parameter.requires_grad}
    for prefix, module in model.named_modules(remove_duplicate=False) if frozen else ():
        buffers = [name for name, _ in module.named_buffers(prefix, recurse=False)]
        if buffers and _is_frozen(model, prefix):
            frozen.update(buffers)
            module.register_forward_pre_hook(_stop_training)
    return frozen & model.state_dict().keys()


def _matching(model: nn.Module, pattern: str, names: Sequence[str]) -> list[str]:
    prefix = head_of(model) if pattern == "head" else pattern
    found = [n for n in names if fnmatchcase(n, prefix) or fnmatchcase(n, f"{prefix}.*")]
    if not found:
        parts = ", ".join(dict.fromkeys(name.partition(".")[0] for name in names))
        raise WeightsError(f"train: {pattern!r} matches no parameter. Its parts are: {parts}")
    return found


def _is_frozen(model: nn.Module, name: str) -> bool:
    """A module with no parameter of its own goes by the nearest one around it that has some."""
    while not (parameters := list(model.get_submodule(name).parameters())):
        name = name.rpartition(".")[0]
    return not any(parameter.requires_grad for parameter in parameters)


def _stop_training(module: nn.Module, inputs: Any) -> None:
    """So that BatchNorm keeps its statistics, whoever calls `train()` on the model."""
    module.training = False
