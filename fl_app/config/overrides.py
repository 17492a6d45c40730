"""Settings before they are checked: bare names, paths, and `--set KEY=VALUE`."""

import copy
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from clients.data.flower_datasets import PREFIX as FLOWER_DATASETS
from clients.tables.files import is_table
from fl_app.config.flattening import joined
from fl_app.config.names import data_set_names
from fl_app.config.reader import parse_yaml
from fl_app.config.schema import Attack
from fl_app.errors import InputError
from strategies.plugins import file_of, spelled_like

Settings = dict[str, Any]

_COMPONENTS = ("edge", "server", "model", "client", "attack", "data.partition")
_NAMED = (*_COMPONENTS, "data", "training.schedule")
"""Sections that may be written as their name alone."""
_REFERENCES = (*(f"{key}.name" for key in _COMPONENTS), "model.qnode", "client.server_app")
"""These may name code, as `module:name` or `file.py:name`."""
_PATHS = ("data", "data.name", "data.dir", "outliers.data")
"""These may be paths."""
_VERBATIM = (
    "model.weights",
    "data.label",
    "data.client",
    "data.decimal",
    "data.subset",
    "data.group",
    "data.time",
)
"""After --set, these are text even where they look like numbers."""
_KEPT_ON_RENAMING = {"attack": set(Attack.model_fields)}


def parse_assignments(assignments: Iterable[str]) -> Settings:
    parsed = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"--set {assignment}: write KEY=VALUE, as in rounds=5")
        takes_text = _unchained(key) in _PATHS + _REFERENCES + _VERBATIM
        is_yaml = text.startswith(("{", '"', "'", "null"))
        if takes_text and not is_yaml:
            parsed[key] = text
        else:
            parsed[key] = parse_yaml(text, f"--set {key}", key)
    return parsed


def spell_out(key: str, value: Any, base: Path) -> Any:
    """Expand bare names to sections, and make paths absolute from `base`."""
    key = _unchained(key)
    if isinstance(value, os.PathLike):
        value = str(base / value)
    if key in _NAMED and isinstance(value, str):
        return None if value.lower() == "none" else spell_out(key, {"name": value}, base)
    if isinstance(value, Mapping):
        return {k: spell_out(f"{key}.{k}" if key else k, v, base) for k, v in value.items()}
    if key in _PATHS and isinstance(value, int):  # a folder named 2024
        value = str(value)
    if not isinstance(value, str):
        return value
    if key == "model.weights" and os.path.exists(_absolute(value, base)):  # noqa: PTH110
        return _absolute(value, base)
    if key == "data.dir" or (key in _PATHS and _is_path(value, base)):
        return _absolute(value, base)
    if key in (*_REFERENCES, *_PATHS) and ":" in value and not value.startswith(FLOWER_DATASETS):
        location, _, attribute = value.rpartition(":")
        beside = f"{location.replace('.', '/')}.py"
        if file_of(value) or (base / beside).is_file():
            return f"{_absolute(file_of(value) or beside, base)}:{attribute}"
    return value


def _is_path(name: str, base: Path) -> bool:
    if name.startswith(FLOWER_DATASETS) or spelled_like(name, data_set_names()):
        return False
    looks_like_path = os.sep in name or name.endswith(".npz") or is_table(Path(name))
    if looks_like_path and not file_of(name):
        return True
    return os.path.exists(base / name)  # noqa: PTH110


def _unchained(key: str) -> str:
    """`edge.then.name` is read as `edge.name` is."""
    return re.sub(r"^(edge|server)(\.then|\.strategy)+", r"\1", key)


def _absolute(path: str, base: Path) -> str:
    return os.path.normpath(base / os.path.expanduser(path))  # noqa: PTH111


def apply(settings: Settings, overrides: Settings) -> Settings:
    """Sections go first, then names, then other keys, so that their order does not matter."""
    merged = copy.deepcopy(settings)
    for key in sorted(overrides, key=lambda key: (key.count("."), not key.endswith(".name"))):
        *parents, last = key.split(".")
        section = merged
        for depth, parent in enumerate(parents, start=1):
            if section.get(parent) is None:
                section[parent] = {}
            if not isinstance(section := section[parent], dict):
                raise InputError(f"{key}: {'.'.join(parents[:depth])} has no keys under it")
        path, value = ".".join(parents), overrides[key]
        renamed = last == "name" and not spelled_like(str(value), [str(section.get("name"))])
        if renamed and _unchained(path) in _COMPONENTS:
            # The options of the component that is replaced would not fit the new one.
            for option in section.keys() - _KEPT_ON_RENAMING.get(path, set()):
                del section[option]
        section[last] = copy.deepcopy(value)
    made_flat = is_flat(merged) and not is_flat(settings)
    if made_flat and not any(key.split(".")[0] == "edge" for key in overrides):
        edge = merged.pop("edge", None)
        if isinstance(edge, dict) and not overrides.keys() & {"server", "server.name"}:
            merged["server"] = joined(edge, merged.get("server"))
    return merged


def is_flat(settings: Settings) -> bool:
    topology = settings.get("topology")
    return isinstance(topology, dict) and topology.get("edges") in (0, "0")


def dotted(settings: Mapping[str, Any], prefix: str = "") -> Settings:
    """`{training: {lr: 1}}` becomes `{training.lr: 1}`."""
    flat: Settings = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= dotted(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
