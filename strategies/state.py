"""What a strategy or a client remembers, as bytes: JSON and arrays, never a pickle."""

import inspect
import json
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from logging import Logger
from types import MemberDescriptorType, UnionType
from typing import Any, TypeGuard

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Strategy
from safetensors.numpy import load, save

from strategies.arrays import Weights, pack, unpack
from strategies.base import Instruction
from strategies.context import StrategyContext
from strategies.fingerprint import fingerprint
from strategies.plugins import OUR_PACKAGES, StateError

_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FACTORIES = {kind.__name__: kind for kind in (list, set, dict, int, float, Counter)}
_DELETED = ["deleted"]


class Memory:
    """Saves what an object has learned, and restores that into a newly built one.

    Each attribute is saved, unless the constructor will make it again: an unchanged option or
    constant. Options therefore come from the config alone. Anything else is refused.
    Strategies and PyTorch modules that the constructor made have a memory of their own inside it.
    """

    def __init__(
        self,
        owner: Any,
        saved: bytes = b"",
        *,
        lent: Mapping[str, type | UnionType] | None = None,
        allows_constants: bool = False,
        fresh_generators: bool = False,
    ) -> None:
        """`lent` has the names and types of attributes that Hedgerow itself sets in each round.

        A function may always be a constant. With `allows_constants`, so may any other object.
        With `fresh_generators`, a saved NumPy generator comes back seeded by the operating
        system, so that a round that is run twice does not draw the same noise twice.
        """
        self.owner = owner = getattr(owner, "__wrapped__", owner)
        self.lent, self.allows_constants = lent or {}, allows_constants
        self.is_custom = hasattr(owner, "state_dict")
        if self.is_custom != hasattr(owner, "load_state_dict"):
            raise StateError(f"{type(owner).__name__} needs both state_dict and load_state_dict")
        kind: type = type(owner)
        built = self._attributes()
        self.built_names = list(built)
        self.options = {
            name: value
            for name, value in built.items()
            if name in _arguments(kind) and isinstance(value, int | float | str | None)
        }
        self.held = {
            name: list(map(Memory, parts_of(value)))
            for name, value in built.items()
            if parts_of(value)
        }
        self.constants: dict[str, bytes] = {}
        if saved:
            arrays = load(saved)
            self._restore(json.loads(arrays["tree"].tobytes()), _Decoder(arrays, fresh_generators))
        self._note_constants()

    def save(self) -> bytes:
        """Return the state, which is empty if there is nothing to remember."""
        arrays: Weights = {}
        tree = self._tree(arrays)
        if not tree:
            return b""
        return save(arrays | {"tree": np.frombuffer(json.dumps(tree).encode(), np.uint8)})

    def _attributes(self) -> dict[str, Any]:
        """Return the attributes to track. There are none if the class has its own `state_dict`."""
        if self.is_custom:
            return {}
        slots = [name for name in _slots(type(self.owner)) if hasattr(self.owner, name)]
        found = vars(self.owner) | {name: getattr(self.owner, name) for name in slots}
        return {
            name: value
            for name, value in found.items()
            if not (_is_ours(value) or isinstance(value, self.lent.get(name, ())))
        }

    def _note_constants(self) -> None:
        for name, value in self._attributes().items():
            may_be_constant = self.allows_constants or _is_function(value)
            if may_be_constant and name not in self.held and not _can_be_saved(value):
                self.constants[name] = self._fingerprint(name, value)

    def _fingerprint(self, name: str, value: Any) -> bytes:
        try:
            return fingerprint(value, skip=lambda part: part is self.owner or _is_ours(part))
        except Exception as error:  # pickling runs the object's own code, which may raise anything
            raise self._refusal(name, f"a {type(value).__name__}") from error

    def _refusal(self, name: str, what: str) -> StateError:
        return StateError(
            f"{type(self.owner).__name__}.{name} holds {what}, which cannot be kept "
            "between rounds. Keep numbers, strings, lists, dicts, arrays or tensors, or "
            "give the class state_dict() and load_state_dict() methods that do."
        )

    def _tree(self, arrays: Weights) -> dict[str, Any]:
        """Return the state as JSON values. Each array goes into `arrays`, and leaves its key."""
        now = self.owner.state_dict() if self.is_custom else self._attributes()
        tree: dict[str, Any] = {
            name: _DELETED for name in self.built_names if not hasattr(self.owner, name)
        }
        for name, value in now.items():
            if name in self.held:
                tree[name] = self._held_trees(name, value, arrays)
            elif not self._is_as_built(name, value):
                try:
                    tree[name] = _encode(value, arrays)
                except TypeError as error:
                    raise self._refusal(name, str(error)) from None
        return tree

    def _is_as_built(self, name: str, value: Any) -> bool:
        if name in self.constants:
            return self._fingerprint(name, value) == self.constants[name]
        return name in self.options and value is self.options[name]

    def _held_trees(self, name: str, value: Any, arrays: Weights) -> list[Any]:
        """A part may be replaced by another of its class, whose state the original can load."""
        memories, trees = self.held[name], []
        parts = [getattr(part, "__wrapped__", part) for part in parts_of(value)]
        if list(map(type, parts)) != [type(memory.owner) for memory in memories]:
            raise self._refusal(name, "something other than what its constructor put there")
        for memory, part in zip(memories, parts, strict=True):
            current = memory if part is memory.owner else Memory(part)
            trees.append(current._tree(arrays))
        return trees

    def _restore(self, tree: dict[str, Any], decoder: "_Decoder") -> None:
        if self.is_custom:
            self.owner.load_state_dict({name: decoder.read(node) for name, node in tree.items()})
            return
        for name, node in tree.items():
            if node == _DELETED:
                object.__delattr__(self.owner, name)
            elif name in self.held:
                for memory, subtree in zip(self.held[name], node, strict=False):
                    memory._restore(subtree, decoder)
                    memory._note_constants()
            else:
                self._set(name, decoder.read(node))

    def _set(self, name: str, value: Any) -> None:
        built = self._attributes().get(name)
        if _is_trainable(built) and _is_trainable(value):
            built.data = value.data  # an optimiser from the constructor may hold this very tensor
        elif name in _slots(type(self.owner)):
            object.__setattr__(self.owner, name, value)
        else:
            vars(self.owner)[name] = value


def parts_of(value: Any) -> list[Any]:
    """Return the strategies or PyTorch objects in an attribute, if it holds nothing else."""
    if inspect.isclass(value):
        return []
    if isinstance(value, dict):
        parts = list(value.values())
    elif isinstance(value, list | tuple):
        parts = list(value)
    else:
        parts = [value]
    has_state = (isinstance(part, Strategy) or hasattr(part, "load_state_dict") for part in parts)
    return parts if all(has_state) else []


@cache
def _arguments(kind: type) -> frozenset[str]:
    return frozenset(inspect.signature(kind).parameters)


def _slots(kind: type) -> list[str]:
    """Name the attributes that `__slots__` keeps out of `vars()`."""
    members = (member for base in kind.__mro__ for member in vars(base).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def _is_ours(value: object) -> bool:
    """Whether it is a logger, or something that Hedgerow hands out afresh in each round."""
    if inspect.isfunction(value):
        package = (value.__module__ or "").partition(".")[0]
        return package in OUR_PACKAGES and "<locals>" in value.__qualname__
    return isinstance(value, StrategyContext | Instruction | Logger)


def _is_function(value: object) -> bool:
    return isinstance(value, partial) or (callable(value) and hasattr(value, "__qualname__"))


def _is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter)


def _is_trainable(value: Any) -> TypeGuard[Any]:
    return _is_tensor(value) and value.requires_grad and value.is_leaf


def _can_be_saved(value: Any) -> bool:
    try:
        _encode(value, {})
    except TypeError:
        return False
    return True


def _encode(value: Any, arrays: Weights) -> Any:
    """Encode a value for JSON. Python's scalars stay as they are, and all else is [kind, ...]."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    is_numpy = kind in (np.ndarray, np.memmap) or isinstance(value, np.generic)
    if is_numpy and value.dtype.kind in "biuf":
        key = str(len(arrays))
        arrays[key] = np.asarray(value, order="C")
        return ["array" if isinstance(value, np.ndarray) else "scalar", key]
    if _is_tensor(value):
        tensor = ["tensor", _encode(value.numpy(force=True), arrays), str(value.device)]
        return ["trainable", tensor] if _is_trainable(value) else tensor
    if kind in _CONTAINERS.values():
        return [kind.__name__, [_encode(item, arrays) for item in value]]
    if kind is deque:
        return ["deque", _encode(list(value), arrays), value.maxlen]
    if kind in _MAPPINGS.values():
        return [kind.__name__, [[_encode(k, arrays), _encode(v, arrays)] for k, v in value.items()]]
    if kind is defaultdict and value.default_factory in _FACTORIES.values():
        return ["defaultdict", _encode(dict(value), arrays), value.default_factory.__name__]
    if kind is ArrayRecord:
        return ["record", _encode(unpack(value), arrays)]
    if kind is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        return ["generator", value.bit_generator.state]
    raise TypeError(f"a {kind.__name__}")


@dataclass(frozen=True)
class _Decoder:
    arrays: Weights
    fresh_generators: bool

    def read(self, node: Any) -> Any:
        match node:
            case ["array", key]:
                return self.arrays[key]
            case ["scalar", key]:
                return self.arrays[key][()]
            case ["tensor", values, device]:
                import torch

                return torch.tensor(self.read(values), device=device)
            case ["trainable", tensor]:
                return self.read(tensor).requires_grad_()
            case ["deque", items, limit]:
                return deque(self.read(items), limit)
            case [kind, pairs] if kind in _MAPPINGS:
                return _MAPPINGS[kind]({self.read(k): self.read(v) for k, v in pairs})
            case ["defaultdict", items, factory]:
                return defaultdict(_FACTORIES[factory], self.read(items))
            case ["record", items]:
                return pack(self.read(items))
            case ["generator", state]:
                generator = np.random.default_rng()
                if not self.fresh_generators:
                    generator.bit_generator.state = state
                return generator
            case [container, items]:
                return _CONTAINERS[container](self.read(item) for item in items)
        return node
