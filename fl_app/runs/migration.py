"""Opens what earlier releases stored, with the settings and the encoding that it ran under."""

import zlib
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from clients.data import medical
from clients.data.examples import DataSet
from clients.data.images import ImageSpec, fit
from clients.specs import InputSpec
from clients.tables.spec import TableSpec
from fl_app.config.schema import Model

_SIXTEEN_BITS = (0.0, 65536.0)


def current_settings(stored: dict[str, Any], has_own_data: bool = False) -> dict[str, Any]:
    """A resolved config, from a run's folder or a bundle. Format 1 had no `data.range`."""
    data = stored.get("data")
    if not isinstance(data, dict) or "range" in data or not isinstance(data.get("name"), str):
        return stored
    if isinstance(model := stored.get("model"), dict):  # these were its factory's own arguments
        own = {key: model[key] for key in Model.model_fields if key in model and key != "name"}
        stored = stored | {
            "model": {k: v for k, v in model.items() if k not in own} | {"arguments": own}
        }
    for tier in ("edge", "server"):
        if (stored.get(tier) or {}).get("name") == "validation-only":
            stored = stored | {tier: {"augment": False} | stored[tier]}
    if has_own_data or data["name"].startswith(("/", "flwr:")):
        return stored | {"data": data | {"range": _SIXTEEN_BITS, "subfolders": True}}
    if data["name"] in medical.catalogue() and (data.get("size") or 0) >= 64:
        return stored | {"data": data | {"subset": "28"}}
    return stored


def input_spec(notes: dict[str, Any]) -> InputSpec:
    """From the notes in a model's file."""
    if table := table_encoding(notes):
        return table
    if "inputs" in notes:
        return TypeAdapter(InputSpec).validate_python(notes["inputs"])
    return ImageSpec(shape=notes["shape"], ranges={"integer": _SIXTEEN_BITS, "float": (0, 256)})


def table_encoding(notes: dict[str, Any]) -> TableSpec | None:
    """From the notes in a model's file, if it reads a table. Format 2 did not say how."""
    inputs = notes.get("inputs", {})
    if inputs.get("kind") != "table":
        return None
    kinds = {column["name"]: column["kind"] for column in inputs["columns"]}
    return TableSpec.model_validate({"reading": {"kinds": kinds, "is_format_2": True}} | inputs)


def first_checksum(source: DataSet, shape: tuple[int, ...]) -> int:
    """Format 1 took it after resizing."""
    checksum = 0
    for part in source.parts:
        for piece in part.pieces():
            checksum = zlib.crc32(np.ascontiguousarray(fit(piece.images, shape)).data, checksum)
        checksum = zlib.crc32(np.ascontiguousarray(part.labels).data, checksum)
    return checksum
