"""A strategy's state as bytes, for messages and checkpoints: JSON and arrays, never a pickle."""

import json
import sys
from collections import defaultdict, deque
from collections.abc import Collection
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Strategy
from safetensors.numpy import load, save

from strategies.arrays import Weights, pack, unpack
from strategies.base import is_state

_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_FACTORIES = {kind.__name__: kind for kind in (list, set, dict, int, float)}


class StateError(ValueError):
    """A strategy holds something that could not be carried to the next round."""


def save_state(strategy: Strategy) -> bytes:
    if hasattr(strategy, "state_dict") != hasattr(strategy, "load_state_dict"):
        raise StateError(f"{type(strategy).__name__} needs both state_dict and load_state_dict")
    if hasattr(strategy, "state_dict"):
        state = strategy.state_dict()
    else:
        state = {name: value for name, value in vars(strategy).items() if is_state(value)}
    arrays: Weights = {}
    tree = {}
    for name, value in state.items():
        try:
            tree[name] = _encode(value, arrays)
        except TypeError as error:
            raise StateError(
                f"{type(strategy).__name__}.{name} holds {error}, which cannot be kept between "
                "rounds. Give the class state_dict() and load_state_dict() methods that use "
                "numbers, strings, lists, dicts and arrays."
            ) from None
    return save(arrays | {"tree": np.frombuffer(json.dumps(tree).encode(), np.uint8)})


def load_state(strategy: Strategy, saved: bytes, besides: Collection[str] = ()) -> None:
    arrays = load(saved)
    tree = json.loads(arrays["tree"].tobytes())
    state = {name: _decode(node, arrays) for name, node in tree.items() if name not in besides}
    getattr(strategy, "load_state_dict", vars(strategy).update)(state)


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
