"""Completes a config with the defaults that follow from its data, and has it checked."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fl_app.config.checks import check, with_defaults
from fl_app.config.loading import Document, blaming_point, sweep_points
from fl_app.config.model_checks import with_model_defaults
from fl_app.config.names import flower_app
from fl_app.config.options import validate
from fl_app.config.overrides import Settings, apply, spell_out
from fl_app.config.schema import Config, Data, Topology
from fl_app.experiment.image_size import with_image_size
from fl_app.experiment.sources import holds_images, natural_clients

LOCAL_TEST = 0.2
"""The default of `data.local_test` for clients that are real sites."""


def load_config(document: Document, overrides: Mapping[str, Any]) -> Config:
    return resolve(apply(document.settings, spell_out("", overrides, Path.cwd())))


def load_sweep(document: Document, overrides: Mapping[str, Any]) -> list[Config]:
    configs = {}
    for point, settings in sweep_points(document, overrides):
        with blaming_point(point):
            config = resolve(settings)
        configs[config.model_dump_json()] = config  # overrides can make two points the same
    return list(configs.values())


def resolve(given: Settings, *, is_stored: bool = False) -> Config:
    """The checked config, with every default filled in. A stored run keeps its image size."""
    settings = with_defaults(given)
    data = Data.model_validate(settings["data"]) if isinstance(settings.get("data"), dict) else None
    client = validate(Config, {"client": settings.get("client")}).client
    if data and not flower_app(client) and not _says_all_of_its_clients(given):
        _take_clients_from(data, settings, has_local_test=_has_local_test(given))
    if isinstance(model := settings.get("model", {}), dict):
        # The data may be slow to read, so it is looked at only if no model is named.
        needs_mlp = "name" not in model and data is not None and not holds_images(data)
        settings["model"] = with_model_defaults(model, "mlp" if needs_mlp else "cnn")
    config = check(settings, is_stored=is_stored)
    return config if is_stored else with_image_size(config)


def _take_clients_from(data: Data, settings: Settings, *, has_local_test: bool) -> None:
    """Data that names its own clients gives the defaults of the topology and the local test."""
    count = natural_clients(data)
    if not count:
        return
    if not has_local_test:
        settings["data"]["local_test"] = LOCAL_TEST
    if isinstance(topology := settings.setdefault("topology", {}), dict):
        topology.setdefault("clients", count)
        topology.setdefault("edges", min(count, Topology().edges))


def _says_all_of_its_clients(given: Settings) -> bool:
    """Whether nothing is left to take from the data, which may be slow to read, or gone."""
    topology = given.get("topology")
    has_counts = isinstance(topology, dict) and {"clients", "edges"} <= topology.keys()
    return has_counts and _has_local_test(given)


def _has_local_test(given: Settings) -> bool:
    return given["data"].get("local_test") is not None
