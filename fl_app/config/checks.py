"""Everything about a config that can be checked without its data."""

import copy
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np
from pydantic import BaseModel, ValidationError

from clients.data import medical
from clients.data.flower_datasets import PREFIX as FLOWER_DATASETS
from clients.data.names import refuse_if_not_text
from clients.models import zoo
from clients.quantum.model import QuantumModel
from fl_app.config.options import check_options, explain
from fl_app.config.overrides import Settings, dotted, is_flat
from fl_app.config.schema import Attack, Component, Config, Strategy, Topology
from fl_app.errors import InputError, blaming
from fl_app.experiment import builders
from strategies import registry
from strategies.context import StrategyContext
from strategies.flower_adapter import takes_attacker_count
from strategies.plugins import PluginError, describe, load_reference, spelled_like, suggest
from strategies.state import Memory

Model = TypeVar("Model", bound=BaseModel)

_DEFAULT_NAMES = {"edge": "class-audit", "server": "fedavg", "model": "cnn", "attack": "label-flip"}


def check(settings: Settings) -> Config:
    """Return the resolved config: names in their listed spelling, and every default filled in."""
    for key, value in dotted(settings).items():
        with blaming(key):
            refuse_if_not_text(str(value))
    config = validate(Config, _with_defaults(settings))
    resolved = config.model_dump()
    resolved["data"]["name"] = _data_set("data.name", config.data.name)
    if config.outliers and config.outliers.data:
        resolved["outliers"]["data"] = _data_set("outliers.data", config.outliers.data)
    resolved["data"]["partition"] = _partition(config.data.partition)
    if config.edge:
        resolved["edge"] = _strategy("edge", config.edge, config)
    resolved["server"] = _strategy("server", config.server, config)
    if config.attack:
        resolved["attack"] = _attack(config.attack)
    resolved["model"] = _model(config)
    if config.tensorboard and not find_spec("tensorboard"):
        raise InputError("tensorboard: needs Hedgerow's `tensorboard` extra")
    return Config.model_validate_json(Config.model_validate(resolved).model_dump_json())


def validate(schema: type[Model], settings: Settings) -> Model:
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        lines = {}
        for problem in error.errors():
            path, known = _locate(schema, problem["loc"])
            unknown = problem["type"] == "extra_forbidden"
            cause = f"unknown key. {suggest(path[-1], known)}" if unknown else explain(problem)
            lines[".".join(path)] = cause  # of a union's complaints, the last is the telling one
        raise InputError("\n".join(f"{k}: {v}" if k else v for k, v in lines.items())) from error


def _locate(schema: Any, location: tuple[int | str, ...]) -> tuple[list[str], list[str]]:
    """The keys that lead to a problem, without pydantic's labels, and the last one's siblings."""
    path, known = [], []
    for part in map(str, location):
        kinds = [schema, *get_args(schema)]
        if getattr(schema, "__origin__", None) in (dict, list):
            schema = kinds[-1]
        elif section := next((k for k in kinds if hasattr(k, "model_fields")), None):
            known = list(section.model_fields)
            schema = section.model_fields[part].annotation if part in known else None
        else:
            break
        path.append(part)
    return path, known


def _with_defaults(given: Settings) -> Settings:
    """Fill in the defaults that depend on other settings."""
    settings = copy.deepcopy({k: v for k, v in given.items() if v is not None})
    if not is_flat(settings):
        settings.setdefault("edge", {})
    for key, name in _DEFAULT_NAMES.items():
        if isinstance(settings.get(key), dict):
            settings[key].setdefault("name", name)
    if isinstance(data := settings.get("data"), dict):
        settings.setdefault("calibrate", data.get("validation") not in (0, "0"))
        if isinstance(data.get("partition"), dict):
            data["partition"].setdefault("name", "iid")
        section = validate(Config, {"data": data, "calibrate": False}).data
        section = section.model_copy(update={"name": _data_set("data.name", section.name)})
        count = builders.natural_clients(section)
        if count and isinstance(topology := settings.setdefault("topology", {}), dict):
            topology.setdefault("clients", count)
            topology.setdefault("edges", min(count, Topology().edges))
    return settings


def _data_set(key: str, name: str) -> str:
    if name.startswith(FLOWER_DATASETS) or Path(name).is_absolute():
        return name
    known = builders.data_set_names()
    if not (listed := spelled_like(name, known)):
        raise InputError(
            f"{key}: {name!r} is neither a data set nor a path. {suggest(name, known)}"
        )
    if listed in medical.catalogue() and (reason := medical.obstacle(listed)):
        raise InputError(f"{key}: {reason}")
    return listed


def _partition(section: Component) -> Settings:
    with blaming("data.partition.name"):
        name = builders.PARTITIONS.canonical(section.name)
        factory = builders.PARTITIONS.load(name)
    supplied = ("labels", "clients", "rng", "num_partitions", "partition_by", "seed")
    options = check_options("data.partition", factory, section.options, supplied=supplied)
    return {"name": name} | options


def _strategy(key: str, section: Strategy, config: Config) -> Settings:
    with blaming(f"{key}.name"):
        name = registry.STRATEGIES.canonical(section.name)
        kind = registry.strategy_class(name, at_edge=key == "edge")
    options = check_options(
        key, kind, section.options, supplied=registry.RESERVED, siblings=Strategy.model_fields
    )
    if kind.__module__.startswith("flwr."):  # some of whose defaults the registry replaces
        options = {option: options[option] for option in section.options}
    if getattr(kind, "needs_validation", False) and not config.data.validation:
        raise InputError(f"{key}.name: {name} needs a validation set, and data.validation is 0")
    if section.true_attacker_count and not takes_attacker_count(kind):
        raise InputError(f"{key}.true_attacker_count: {name} takes no attacker count")
    # A rehearsal, for what only the constructor can tell, and for state that could not be kept.
    context = StrategyContext(
        labels=np.arange(2),
        logits=lambda models: np.zeros((len(models), 2, 2), np.float32),
        parameters=[],
        train=dict,
        rng=np.random.default_rng(0),
    )
    try:
        strategy = registry.create(name, options, context)
    except Exception as error:
        raise InputError(f"{key}: {name} cannot be built: {describe(error)}") from error
    with blaming(key):
        Memory(strategy).save()
    return section.model_dump() | options | {"name": name}


def _attack(section: Attack) -> Settings:
    with blaming("attack.name"):
        name = builders.ATTACKS.canonical(section.name)
        kind = builders.attack_class(name)
    options = check_options("attack", kind, section.options, siblings=Attack.model_fields)
    return section.model_dump() | options | {"name": name}


def _model(config: Config) -> Settings:
    name, options = config.model.name, config.model.options
    if name.startswith(zoo.PREFIX) or not spelled_like(name, builders.MODELS.references()):
        classifiers = zoo.classifiers()
        if listed := spelled_like(name.removeprefix(zoo.PREFIX), classifiers):
            return {"name": zoo.PREFIX + listed} | options
        if ":" not in name.removeprefix(zoo.PREFIX):
            known = [*builders.MODELS.references(), *classifiers]
            raise InputError(f"model.name: unknown model {name!r}. {suggest(name, known)}")
    with blaming("model.name"):
        name = builders.MODELS.canonical(name)
        factory = builders.MODELS.load(name)
        if not callable(factory):
            raise PluginError(f"{name} is neither a function nor a class")
    qnode = options.pop("qnode", None) if factory is QuantumModel else None
    options = check_options("model", factory, options, supplied=builders.MODEL_ARGUMENTS)
    if factory is QuantumModel:
        with blaming("model.qnode"):
            loaded = load_reference(str(qnode)) if qnode else None
        try:
            replace(QuantumModel(**options), qnode=loaded).check(config.training.batch_size)
        except ValueError as error:
            raise InputError(f"model: {error}") from error
        options["qnode"] = qnode
    return {"name": name} | options
