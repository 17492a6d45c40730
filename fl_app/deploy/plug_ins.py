"""The code and files that a site holds and has listed, and how a config comes to name them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from clients.data import DATA_SETS, medical
from clients.models import zoo
from fl_app.config.names import plug_ins
from fl_app.config.schema import Config
from fl_app.deploy.bundle import Bundle
from fl_app.errors import InputError
from fl_app.experiment.warm_start import weights_file
from fl_app.runs.code import code_files
from strategies.plugins import file_of

_HEADING = """\
# All that an experiment may name at this site, besides Hedgerow's own code: one a line.
# Read what you list. Relative paths start at this folder.
"""
_SECTIONS = ("edge", "server", "model", "client", "attack", "data.partition")
_CODE = (*(f"{section}.name" for section in _SECTIONS), "model.qnode", "client.server_app")


def public_name(entry: str) -> str:
    """The name by which all sites know it. A file goes by its bare name, wherever it is kept."""
    return PurePath(entry).name if is_file(entry) else entry


def is_file(entry: str) -> bool:
    return bool(file_of(entry)) or entry.endswith(".safetensors")


def renamed(value: Any, rename: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: renamed(each, rename) for key, each in value.items()}
    if isinstance(value, list):
        return [renamed(each, rename) for each in value]
    return rename(value) if isinstance(value, str) else value


def own_files(config: Config) -> dict[str, str]:
    """The file behind each plug-in or `model.weights`, by the config's word for it."""
    files = {found: found for found in plug_ins(config).values() if file_of(found)}
    if config.model and config.model.weights:
        files[config.model.weights] = str(weights_file(config.model.weights))
    return files


def outside_references(settings: Mapping[str, Any]) -> dict[str, str]:
    """The values that name a file or a host, other than plug-ins, each with its setting's key."""
    texts = list(_texts("", settings))
    is_zoo = any(key == "model.name" and value.startswith(zoo.PREFIXES) for key, value in texts)
    return {value: key for key, value in texts if _leads_outside(key, value, is_zoo)}


def _leads_outside(key: str, value: str, is_zoo: bool) -> bool:
    if key in ("data.name", "outliers.data"):
        return value not in DATA_SETS and value not in medical.catalogue()
    if key in ("model.name", "model.backbone") and value.startswith(zoo.PREFIXES):
        return not re.fullmatch(r"\w+:[\w.]+", value)  # timm can read a model from anywhere
    if key in ("model.device", "model.arguments.device"):  # PennyLane has remote ones
        return not value.startswith(("default.", "lightning."))
    if key == "model.weights" or (key.startswith("model.") and is_zoo):
        return key not in ("model.train", "model.global_pool")  # timm's options take files
    is_code = key.replace(".then", "") in _CODE  # code is checked as it is loaded
    return key.startswith(_SECTIONS) and not is_code and _is_path(value)


def _texts(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for name, part in value.items():
            yield from _texts(f"{key}.{name}" if key else name, part)
    elif isinstance(value, list):
        for part in value:
            yield from _texts(key, part)
    elif isinstance(value, str):
        yield key, value


def _is_path(value: str) -> bool:
    if value.startswith(("/", "~")) or ".." in PurePath(value).parts or "://" in value:
        return True
    return ("/" in value or bool(PurePath(value).suffix)) and os.path.lexists(value)


def copy_plug_ins(config: Config) -> tuple[dict[str, bytes], dict[str, str]]:
    """Each file's content by its place in a bundle, and each reference's new form there."""
    texts, names = code_files([found for found in plug_ins(config).values() if file_of(found)])
    files = {f"plugins/{place}": text.encode() for place, text in texts.items()}
    places = {found: f"plugins/{place}" for found, place in names.items()}
    if config.model and (weights := config.model.weights):
        place = "plugins/first-weights.safetensors"
        places[weights] = place
        files[place] = weights_file(weights).read_bytes()
    if len(set(map(public_name, places.values()))) < len(places):
        raise InputError("experiment: two of its plug-ins have the same file name. Rename one")
    return files, places


def listing(entries: Iterable[str]) -> str:
    return _HEADING + "".join(f"{entry}\n" for entry in dict.fromkeys(entries))


def read_listing(bundle: Bundle) -> dict[str, str]:
    """The entries of plugins.txt, by public name."""
    text = bundle.plug_in_list.read_text("utf-8-sig") if bundle.plug_in_list.exists() else ""
    entries = [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]
    return {
        public_name(entry): str(bundle.own(entry)) if is_file(entry) else entry for entry in entries
    }
