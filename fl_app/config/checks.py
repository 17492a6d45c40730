"""Everything about a config that can be checked without its data."""

import copy
import inspect
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from clients.data import medical
from clients.data.names import refuse_if_not_text
from fl_app.config import names
from fl_app.config.flower_project import learning_rate, resolved_app
from fl_app.config.model_checks import resolved_model
from fl_app.config.options import check_options, validate
from fl_app.config.overrides import Settings, dotted, is_flat
from fl_app.config.schema import Attack, Component, Config, Data, Strategy
from fl_app.config.strategy_checks import (
    audits,
    default_server,
    refuse_bad_chains,
    resolved_strategy,
)
from fl_app.errors import InputError, blaming
from strategies.plugins import spelled_like, suggest

_DEFAULT_NAMES = {"edge": "class-audit", "attack": "label-flip"}


def check(settings: Settings, *, is_stored: bool = False) -> Config:
    """Return the config, with names in their listed spelling and every option filled in.

    `settings` have their defaults already. A stored run may go on with a chain that would be
    refused in a new one.
    """
    written = settings.get("server", {})
    has_default_server = isinstance(written, dict) and "name" not in written
    if has_default_server:  # this name stands in until the edges' strategy is known
        settings = settings | {"server": written | {"name": "fedavg"}}
    config = validate(Config, settings)
    resolved = config.model_dump()
    if config.outliers and config.outliers.data:
        resolved["outliers"]["data"] = _data_set("outliers.data", config.outliers.data)
    resolved["data"]["partition"] = _partition(config.data.partition)
    edge, server = None, config.server
    if config.edge:
        resolved["edge"] = resolved_strategy("edge", config.edge, config)
        edge = Strategy.model_validate(resolved["edge"])
    if has_default_server:
        name = default_server(edge, has_validation=bool(config.data.validation))
        server = server.model_copy(update={"name": name})
    resolved["server"] = resolved_strategy("server", server, config)
    if "floor" not in settings and not is_stored:
        resolved["floor"] = audits(edge) or audits(Strategy.model_validate(resolved["server"]))
    if config.attack:
        resolved["attack"] = _attack(config.attack)
    if config.model:
        resolved["model"] = resolved_model(config.model, config)
    if config.tensorboard and not find_spec("tensorboard"):
        raise InputError('tensorboard: needs an extra. Run pip install ".[tensorboard]"')
    # Through JSON, so that the options have the very types that they will have in config.yaml.
    config = Config.model_validate_json(Config.model_validate(resolved).model_dump_json())
    if not is_stored:
        refuse_bad_chains(config)
    return config


def with_defaults(given: Settings) -> Settings:
    """Fill in the defaults that depend on other settings, and check `client` and `data`."""
    for key, value in dotted(given).items():
        with blaming(key):
            refuse_if_not_text(str(value))
    settings = copy.deepcopy({k: v for k, v in given.items() if v is not None})
    is_app = False
    if section := validate(Config, {"client": settings.get("client")}).client:
        settings["client"] = _client(section)
        is_app = names.flower_app(section) is not None
    if is_app:
        _with_app_defaults(settings)
    if not is_flat(settings):
        settings.setdefault("edge", {})
    for key, name in _DEFAULT_NAMES.items():
        if isinstance(settings.get(key), dict):
            settings[key].setdefault("name", name)
    if isinstance(data := settings.get("data"), dict):
        settings.setdefault("calibrate", data.get("validation") not in (0, "0"))
        if isinstance(data.get("partition"), dict):
            data["partition"].setdefault("name", "iid")
        # As part of a config, so that an error names the whole key.
        alone = validate(Config, {"data": data, "calibrate": False})
        settings["data"] = _data(alone.data, is_app).model_dump()
    return settings


def _with_app_defaults(settings: Settings) -> None:
    """A ClientApp has its own data and model, so none is assumed."""
    rate = learning_rate(settings["client"]["run_config"])
    if rate and isinstance(training := settings.setdefault("training", {}), dict):
        training.setdefault("lr", rate)
    data = settings.setdefault("data", {"name": None})
    if isinstance(data, dict) and data.get("name", "") is None:
        data["validation"] = 0
        settings.setdefault("model", None)
        if not is_flat(settings):
            settings.setdefault("edge", {"name": "median"})  # which needs no validation set


def _client(section: Component) -> Settings:
    with blaming("client.name"):
        name = names.CLIENTS.canonical(section.name)
        code = names.client_code(name)
    if inspect.isclass(code):
        return {"name": name} | check_options("client", code, section.options)
    return resolved_app(section, names.CLIENTS.reference(name)) | {"name": name}


def _data(data: Data, is_app: bool) -> Data:
    if data.name is None and not is_app:
        raise InputError("data.name: is required, unless client: names a Flower ClientApp")
    if is_app and data.local_test:
        raise InputError("data.local_test: a ClientApp evaluates on its own data, by itself")
    name = data.name and _data_set("data.name", data.name)
    make: Callable[..., Any] = _takes_no_options
    if name and names.is_data_code(name):
        with blaming("data.name"):
            make = names.DATA_SETS.load(name)
    given, known = dict(data.model_extra or {}), Data.model_fields
    options = check_options("data", make, given, supplied=["folder"], siblings=known)
    own = {key: value for key, value in options.items() if key not in known}
    return data.model_copy(update=own | {"name": name})


def _takes_no_options() -> None:
    """Stands in for the function of a data set that is read from files."""


def _data_set(key: str, name: str) -> str:
    if ":" in name or Path(name).is_absolute():
        return name
    known = names.data_set_names()
    if not (listed := spelled_like(name, known)):
        raise InputError(
            f"{key}: {name!r} is neither a data set nor a path. {suggest(name, known)}"
        )
    if listed in medical.catalogue() and (reason := medical.obstacle(listed)):
        raise InputError(f"{key}: {reason}")
    return listed


def _partition(section: Component) -> Settings:
    with blaming("data.partition.name"):
        name = names.PARTITIONS.canonical(section.name)
        factory = names.PARTITIONS.load(name)
    supplied = ("labels", "clients", "rng", "num_partitions", "partition_by", "seed")
    options = check_options("data.partition", factory, section.options, supplied=supplied)
    return {"name": name} | options


def _attack(section: Attack) -> Settings:
    with blaming("attack.name"):
        name = names.ATTACKS.canonical(section.name)
        kind = names.attack_class(name)
    options = check_options("attack", kind, section.options, siblings=Attack.model_fields)
    return section.model_dump() | options | {"name": name}
