"""Names for runs, from the settings in which they differ."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import PurePath
from typing import Any

from fl_app.config.overrides import dotted
from fl_app.config.schema import Attack, Config

Flat = dict[str, Any]

_IGNORED = (
    "seed",
    "workers",
    "threads",
    "device",
    "tensorboard",
    "paper_accuracy",
    "data.dir",
    "evaluate_every",
)
_METHOD = (
    *("edge", "server", "model", "client", "training", "topology.tiers", "topology.edge_rounds"),
    *("calibrate", "weight_averaging", "outliers.screen"),
)
_COMPONENTS = ("edge", "server", "model", "client", "attack", "data.partition", "training.schedule")
_ATTACK_DEFAULTS = {
    f"attack.{key}": field.default for key, field in Attack.model_fields.items() if key != "clients"
}


@dataclass(frozen=True)
class Labels:
    names: list[tuple[str, str]]
    """Each run's condition (what it faced) and method (what it did about it)."""
    unnamed: list[str]
    """Settings that differ too, but only in step with those in the names."""


def label(configs: Sequence[Config], is_real: bool = False) -> Labels:
    """With `is_real`, no name says "no attackers", since nobody knows that of real data."""
    flats = [compared_settings(config) for config in configs]
    if len({flat["topology.tiers"] for flat in flats}) > 1:
        flats = list(map(_as_if_at_edges, flats))
    values: dict[tuple[str, Any], set[str]] = defaultdict(set)
    keys = dict.fromkeys(key for flat in flats for key in flat)
    for flat in flats:
        for key in keys:
            values[key, _owner(key, flat)].add(repr(flat.get(key)))
    varied = [[key for key in flat if len(values[key, _owner(key, flat)]) > 1] for flat in flats]
    unnamed = _redundant(list(dict.fromkeys(chain(*varied))), flats)
    names = []
    for config, flat, own in zip(configs, flats, varied, strict=True):
        shown = [key for key in own if key not in (*unnamed, "attack.name", "attack.clients")]
        method = [key for section in _METHOD for key in shown if key.startswith(section)]
        if method and method[0].startswith("topology"):
            method.insert(0, "edge.name")
        if method and (name := f"{method[0].partition('.')[0]}.name") in flat:
            owners = [key for key in flat if key.replace(".then", "") == name]
            method = [*owners, *(key for key in method if key not in owners)]
        condition = _words(["attack.name", *(key for key in shown if key not in method)], flat)
        if "attack.name" not in flat and ("attack.name" in keys or not condition):
            clean = "no attackers"
            if is_real:
                clean = "no simulated attack" if "attack.name" in keys else "the data as it is"
            condition = f"{clean}, {condition}" if condition else clean
        names.append((condition, _words(method, flat) or (config.edge or config.server).label))
    if len({config.topology.edges for config in configs} - {0}) == 1:  # flat or tiered says it all
        unnamed = [key for key in unnamed if key != "topology.edges"]
    return Labels(names, unnamed)


def _as_if_at_edges(flat: Flat) -> Flat:
    """A flat run's server judges the clients, so it compares with a tiered run's edges."""
    if "edge.name" in flat:
        return flat
    return {re.sub(r"^server\.", "edge.", key): value for key, value in flat.items()}


def _redundant(keys: list[str], flats: Sequence[Flat]) -> list[str]:
    """The keys that tell no further runs apart, once the more important ones are named."""
    groups: list[tuple[str, ...]] = [() for _ in flats]
    redundant = []
    for key in sorted(
        keys, key=lambda key: (not _is_always_named(key, keys), key.startswith(_METHOD))
    ):
        finer = [(*group, repr(flat.get(key))) for group, flat in zip(groups, flats, strict=True)]
        if len(set(finer)) == len(set(groups)) and not _is_always_named(key, keys):
            redundant.append(key)
        groups = finer
    return redundant


def _is_always_named(key: str, varied: list[str]) -> bool:
    if key.startswith("server.") and {"edge.name", "topology.tiers"}.intersection(varied):
        return False  # naming both tiers' chains makes labels that nobody reads
    always = ("attack.", "outliers.", "topology.tiers", "topology.edge_rounds")
    return key.endswith((".name", ".kind")) or key.startswith(always)


def short(name: str) -> str:
    """A file's name without the folders above it."""
    return PurePath(name).name if PurePath(name).is_absolute() else name


def compared_settings(config: Config) -> Flat:
    """Runs that agree in these are repeats of one experiment."""
    settings = config.model_dump()
    settings["topology"]["tiers"] = "tiered" if config.topology.edges else "flat"
    if config.attack and not (config.attack.clients or config.attack.edges):
        settings["attack"] = None
    return {k: v for k, v in dotted(settings).items() if v is not None and k not in _IGNORED}


def _owner(key: str, flat: Flat) -> Any:
    """The component whose option this key is, if any. Options are compared only within one."""
    section, _, option = key.rpartition(".")
    is_component = section in _COMPONENTS or section.endswith(".then")
    is_option = is_component and option != "name" and key not in _ATTACK_DEFAULTS
    return flat.get(f"{section}.name") if is_option else None


def _words(keys: Sequence[str], flat: Flat) -> str:
    words = []
    for key in keys:
        if (value := flat.get(key)) in (None, _ATTACK_DEFAULTS.get(key)):
            continue
        match key:
            case "attack.name":
                share = flat["attack.clients"]
                words.append(f"{_percent(share)} {short(value)}" if share else short(value))
            case "attack.edges":
                words.append(f"{_percent(value)} of edges compromised")
            case "outliers.clients":
                words.append(f"outliers at {_percent(value)} of clients")
            case "outliers.ratio":
                words.append(f"ratio {_percent(value)}")
            case "outliers.screen":
                words.append("screened" if value else "unscreened")
            case "topology.tiers":
                words.append(value)
            case "topology.edge_rounds":
                if flat["topology.edges"]:
                    words.append(counted(value, "edge round"))
            case "calibrate":
                words.append("calibrated" if value else "uncalibrated")
            case _ if key.endswith(".then.name"):
                words.append(f"then {short(value)}")
            case "server.name" if "edge.name" in keys:
                words.append(f"under {short(value)}")
            case _ if key.endswith((".name", ".kind", "outliers.data")):
                words.append(short(str(value)))
            case _:
                words.append(f"{key.rpartition('.')[2]}={short(str(value))}")
    if len(words) > 1 and keys[0].endswith(".name") and flat.get(keys[0]):
        return f"{words[0]} ({', '.join(words[1:])})"
    return ", ".join(words)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _percent(share: float) -> str:
    return f"{share * 100:g}%"
