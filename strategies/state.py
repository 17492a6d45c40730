"""What a strategy or a client remembers, as bytes: JSON and arrays, never a pickle."""

import inspect
import json
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, partial
from logging import Logger
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Strategy
from safetensors.numpy import load, save

from strategies.arrays import Weights, pack, unpack
from strategies.base import Instruction
from strategies.context import StrategyContext
from strategies.plugins import StateError

_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_FACTORIES = {kind.__name__: kind for kind in (list, set, dict, int, float)}


class Memory:
    """Gives a newly built object what it had learned. Its options come from the config alone.

    Strategies and PyTorch modules that its constructor made have a memory of their own inside it.
    """

    def __init__(self, owner: Any, saved: bytes = b"", ignoring: Collection[str] = ()) -> None:
        self.owner = owner = getattr(owner, "__wrapped__", owner)
        self.ignoring, self.is_custom = ignoring, hasattr(owner, "state_dict")
        if self.is_custom != hasattr(owner, "load_state_dict"):
            raise StateError(f"{type(owner).__name__} needs both state_dict and load_state_dict")
        kind: type = type(owner)
        built = {} if self.is_custom else vars(owner)
        self.options = {
            name: value
            for name, value in built.items()
            if name in _arguments(kind) and isinstance(value, int | float | str | None)
        }
        self.held = {
            name: list(map(Memory, parts))
            for name, value in built.items()
            if name not in ignoring and (parts := parts_of(value))
        }
        if saved:
            arrays = load(saved)
            self._restore(json.loads(arrays["tree"].tobytes()), arrays)

    def save(self) -> bytes:
        """Empty if there is nothing to remember."""
        arrays: Weights = {}
        if not (tree := self._tree(arrays)):
            return b""
        return save(arrays | {"tree": np.frombuffer(json.dumps(tree).encode(), np.uint8)})

    def _tree(self, arrays: Weights) -> dict[str, Any]:
        tree = {}
        for name, value in self._learned():
            try:
                tree[name] = _encode(value, arrays)
            except TypeError as error:
                raise StateError(
                    f"{type(self.owner).__name__}.{name} holds {error}, which cannot be kept "
                    "between rounds. Keep numbers, strings, lists, dicts, arrays or tensors, or "
                    "give the class state_dict() and load_state_dict() methods that do."
                ) from None
        for name, memories in self.held.items():
            parts = zip(memories, parts_of(getattr(self.owner, name)), strict=True)
            tree[name] = [memory._of(part)._tree(arrays) for memory, part in parts]
        return tree

    def _of(self, part: Any) -> "Memory":
        """This memory, unless its owner has been replaced since."""
        return self if getattr(part, "__wrapped__", part) is self.owner else Memory(part)

    def _learned(self) -> Iterator[tuple[str, Any]]:
        if self.is_custom:
            yield from self.owner.state_dict().items()
            return
        for name, value in vars(self.owner).items():
            is_option = name in self.options and value is self.options[name]
            if _is_state(value) and not (is_option or name in self.held or name in self.ignoring):
                yield name, value

    def _restore(self, tree: dict[str, Any], arrays: Weights) -> None:
        for name, memories in self.held.items():
            for memory, subtree in zip(memories, tree.pop(name, ()), strict=False):
                memory._restore(subtree, arrays)
        state = {name: _decode(node, arrays) for name, node in tree.items()}
        getattr(self.owner, "load_state_dict", vars(self.owner).update)(state)


def parts_of(value: Any) -> list[Any]:
    """The objects with a state of their own that an attribute is, or lists."""
    items = value.values() if isinstance(value, dict) else value
    parts = list(items) if isinstance(value, dict | list | tuple) else [value]
    has_state = (isinstance(part, Strategy) or hasattr(part, "load_state_dict") for part in parts)
    return parts if all(has_state) and not inspect.isclass(value) else []


def constants_of(owner: Any) -> set[str]:
    """The attributes that could not be saved, such as a transform or a path."""
    names = {name for name, value in vars(owner).items() if not parts_of(value)}
    for name in list(names):
        with suppress(TypeError):
            _encode(vars(owner)[name], {})
            names.remove(name)
    return names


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
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return ["tensor", _encode(value.numpy(force=True), arrays), str(value.device)]
    if kind in _CONTAINERS.values():
        return [kind.__name__, [_encode(item, arrays) for item in value]]
    if kind is deque:
        return ["deque", _encode(list(value), arrays), value.maxlen]
    if kind in (dict, OrderedDict):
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
