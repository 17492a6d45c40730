"""A strategy's state as bytes, for messages and checkpoints: JSON and arrays, never a pickle."""

import inspect
import json
import sys
from collections import defaultdict, deque
from functools import cache, partial
from logging import Logger
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from safetensors.numpy import load, save

from strategies.arrays import Weights, pack, unpack
from strategies.base import Instruction
from strategies.context import StrategyContext

_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_FACTORIES = {kind.__name__: kind for kind in (list, set, dict, int, float)}


class StateError(ValueError):
    """A strategy holds something that could not be carried to the next round."""


class Memory:
    """Gives a newly built strategy what it had learned. Its options come from the config alone."""

    def __init__(self, owner: Any, saved: bytes = b"") -> None:
        self.owner = owner = getattr(owner, "__wrapped__", owner)
        if hasattr(owner, "state_dict") != hasattr(owner, "load_state_dict"):
            raise StateError(f"{type(owner).__name__} needs both state_dict and load_state_dict")
        kind: type = type(owner)
        self.options = {
            name: value
            for name, value in vars(owner).items()
            if name in _arguments(kind) and isinstance(value, int | float | str | None)
        }
        if saved:
            arrays = load(saved)
            tree = json.loads(arrays["tree"].tobytes())
            state = {name: _decode(node, arrays) for name, node in tree.items()}
            getattr(owner, "load_state_dict", vars(owner).update)(state)

    def save(self) -> bytes:
        arrays: Weights = {}
        tree = {}
        for name, value in self._learned().items():
            try:
                tree[name] = _encode(value, arrays)
            except TypeError as error:
                raise StateError(
                    f"{type(self.owner).__name__}.{name} holds {error}, which cannot be kept "
                    "between rounds. Give the class state_dict() and load_state_dict() methods "
                    "that use numbers, strings, lists, dicts and arrays."
                ) from None
        return save(arrays | {"tree": np.frombuffer(json.dumps(tree).encode(), np.uint8)})

    def _learned(self) -> dict[str, Any]:
        if hasattr(self.owner, "state_dict"):
            return self.owner.state_dict()
        return {
            name: value
            for name, value in vars(self.owner).items()
            if _is_state(value) and not (name in self.options and value is self.options[name])
        }


@cache
def _arguments(kind: type) -> frozenset[str]:
    return frozenset(inspect.signature(kind).parameters)


def _is_state(value: object) -> bool:
    is_function = hasattr(value, "__qualname__") or isinstance(value, partial)
    return not (is_function or isinstance(value, StrategyContext | Instruction | Logger))


def _encode(value: Any, arrays: Weights) -> Any:
    """Scalars stand for themselves. All else becomes [kind, ...]."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        arrays[key := str(len(arrays))] = np.asarray(value, order="C")
        return ["array" if isinstance(value, np.ndarray) else "scalar", key]
    if (torch := sys.modules.get("torch")) and kind is torch.Tensor:
        return ["tensor", _encode(value.numpy(force=True), arrays), str(value.device)]
    if kind in _CONTAINERS.values():
        return [kind.__name__, [_encode(item, arrays) for item in value]]
    if kind is deque:
        return ["deque", _encode(list(value), arrays), value.maxlen]
    if kind is dict:
        return ["dict", [[_encode(k, arrays), _encode(v, arrays)] for k, v in value.items()]]
    if kind is defaultdict and value.default_factory in _FACTORIES.values():
        return ["defaultdict", _encode(dict(value), arrays), value.default_factory.__name__]
    if kind is ArrayRecord:
        return ["record", _encode(unpack(value), arrays)]
    if kind is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        return ["generator", value.bit_generator.state]
    raise TypeError(f"a {kind.__name__}")


def _decode(node: Any, arrays: Weights) -> Any:
    match node:
        case ["array", key]:
            return arrays[key]
        case ["scalar", key]:
            return arrays[key][()]
        case ["tensor", values, device]:
            import torch

            return torch.tensor(_decode(values, arrays), device=device)
        case ["deque", items, limit]:
            return deque(_decode(items, arrays), limit)
        case ["dict", pairs]:
            return {_decode(k, arrays): _decode(v, arrays) for k, v in pairs}
        case ["defaultdict", items, factory]:
            return defaultdict(_FACTORIES[factory], _decode(items, arrays))
        case ["record", items]:
            return pack(_decode(items, arrays))
        case ["generator", state]:
            generator = np.random.default_rng(0)
            generator.bit_generator.state = state
            return generator
        case [container, items]:
            return _CONTAINERS[container](_decode(item, arrays) for item in items)
    return node
