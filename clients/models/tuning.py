"""Freezes the parts of a model that must not train."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from clients.models.zoo import WeightsError, head_of, heads_of


def freeze(model: nn.Module, train: str | Sequence[str], one_head: bool = False) -> set[str]:
    """Freeze all but `train`: `all`, `head` or patterns. Returns the names of the frozen arrays."""
    named = dict(model.named_parameters(remove_duplicate=False))
    if train != "all":
        patterns = [train] if isinstance(train, str) else train
        prefixes = [pattern for pattern in patterns if pattern != "head"]
        if "head" in patterns:
            prefixes += [head_of(model)] if one_head else heads_of(model)
        chosen = {name for prefix in prefixes for name in _matching(prefix, list(named))}
        for name, parameter in named.items():
            parameter.requires_grad_(parameter.requires_grad and name in chosen)
    frozen = {name for name, parameter in named.items() if not parameter.requires_grad}
    if not frozen:
        return set()
    for prefix, module in model.named_modules(remove_duplicate=False):
        buffers = [name for name, _ in module.named_buffers(prefix, recurse=False)]
        if buffers and _is_frozen(model, prefix):
            frozen.update(buffers)
            module.register_forward_pre_hook(_stop_training)
    return frozen & model.state_dict().keys()


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    found = [n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")]
    if not found:
        parts = ", ".join(dict.fromkeys(name.partition(".")[0] for name in names))
        raise WeightsError(f"train: {pattern!r} matches no parameter. Its parts are: {parts}")
    return found


def _is_frozen(model: nn.Module, name: str) -> bool:
    """A module with no parameters counts as frozen if the nearest parent that has some is."""
    while not (parameters := list(model.get_submodule(name).parameters())):
        name = name.rpartition(".")[0]
    return not any(parameter.requires_grad for parameter in parameters)


def _stop_training(module: nn.Module, inputs: Any) -> None:
    """Keep a frozen BatchNorm's statistics fixed, even after `train()` is called on the model."""
    module.training = False
