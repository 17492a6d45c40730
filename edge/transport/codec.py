"""Dataclasses with arrays in them as bytes: JSON and safetensors, never a pickle.

A message travels as one array, since Flower sends every array in requests of its own.
"""

import json
from dataclasses import is_dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from pydantic import BaseModel, ConfigDict, TypeAdapter
from safetensors.numpy import load, save

from edge.messages import Notices

Value = TypeVar("Value")


def encode(value: Any) -> bytes:
    arrays: dict[str, Any] = {}

    def plain(item: Any) -> Any:
        key = str(len(arrays))
        if isinstance(item, bytes):
            arrays[key] = np.frombuffer(item, np.uint8)
            return {"$bytes": key}
        if isinstance(item, np.ndarray):
            arrays[key] = np.asarray(item, order="C")
            return {"$array": key}
        if isinstance(item, BaseModel):
            return item.model_dump(mode="json")
        return vars(item) if is_dataclass(item) else item.item()  # a NumPy scalar

    tree = json.dumps(value, default=plain).encode()
    return save(arrays | {"tree": np.frombuffer(tree, np.uint8)})


def decode(kind: type[Value], body: bytes) -> Value:
    """Raises if the bytes are anything but a `kind`."""
    arrays = load(body)

    def restore(node: dict[str, Any]) -> Any:
        if "$bytes" in node:
            return arrays.pop(node["$bytes"]).tobytes()
        return arrays.pop(node["$array"]) if "$array" in node else node

    tree = json.loads(arrays["tree"].tobytes(), object_hook=restore)
    return _validator(kind).validate_python([tree])[0]  # type: ignore[arg-type]


@cache
def _validator(kind: Any) -> TypeAdapter[Any]:
    """For a list of them, since pydantic takes no config for a bare dataclass."""
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))


def wrapped(body: bytes) -> RecordDict:
    record = ArrayRecord()
    record["bytes"] = Array("uint8", (len(body),), "safetensors", body)
    return RecordDict({"envelope": record})


def addressed(shared: RecordDict, notices: Notices) -> RecordDict:
    """Add one node's own notices to the envelope that many nodes share."""
    own = {"notices": ConfigRecord({"bytes": encode(notices)})} if notices else {}
    return RecordDict({**shared, **own})


def notices_in(content: RecordDict) -> Notices:
    own: Any = content.config_records.get("notices")
    return decode(Notices, own["bytes"]) if own else {}


def unwrapped(content: RecordDict) -> bytes:
    return content.array_records["envelope"]["bytes"].data
