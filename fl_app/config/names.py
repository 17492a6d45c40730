"""The names that a config may use, and the code that they stand for."""

import inspect

from flwr.clientapp import ClientApp

import clients.attacks
import clients.data
import clients.models
from clients.attacks.base import Attack
from clients.data import medical
from clients.data.flower_datasets import PREFIX as FLOWER_DATASETS
from clients.models import zoo
from clients.tasks.base import Task
from clients.tasks.classification import Classification
from clients.tasks.client_app import ClientAppTask
from clients.training.client import Client
from fl_app.config.schema import Component, Config
from strategies.plugins import Catalogue, PluginError, file_of, source_of
from strategies.registry import STRATEGIES

MODELS = Catalogue("model", "hedgerow.models", clients.models.MODELS)
ATTACKS = Catalogue("attack", "hedgerow.attacks", clients.attacks.ATTACKS)
PARTITIONS = Catalogue("partition", "hedgerow.partitions", clients.data.PARTITIONS)
DATA_SETS = Catalogue("data set", "hedgerow.datasets", clients.data.DATA_SETS)
CLIENTS = Catalogue("client", "hedgerow.clients", {})

MODEL_ARGUMENTS = ("shape", "classes", "num_classes", "in_channels", "hashed_inputs")
"""What a model's factory receives, if it has arguments of these names."""


def task_kind(config: Config) -> type[Task]:
    """Only a config with a ClientApp may name no data."""
    return ClientAppTask if config.data.name is None else Classification


def data_set_names() -> list[str]:
    return [*DATA_SETS.references(), *medical.catalogue()]


def is_data_code(name: str | None) -> bool:
    """Whether a function makes this data set, and not a path, MedMNIST or Flower Datasets."""
    if name is None or name.startswith(FLOWER_DATASETS):
        return False
    if name.startswith("/"):
        return bool(file_of(name))
    return ":" in name or name in DATA_SETS.built_in or name in DATA_SETS.references()


def attack_class(name: str) -> type[Attack]:
    found = ATTACKS.load(name)
    if not (inspect.isclass(found) and issubclass(found, Attack)):
        raise PluginError(f"{name} is not a subclass of hedgerow.Attack")
    return found


def client_code(name: str) -> type[Client] | ClientApp:
    found = CLIENTS.load(name)
    if not (isinstance(found, ClientApp) or (inspect.isclass(found) and issubclass(found, Client))):
        raise PluginError(f"{name} is neither a subclass of hedgerow.Client nor a Flower ClientApp")
    return found


def flower_app(section: Component | None) -> ClientApp | None:
    found = client_code(section.name) if section else None
    return found if isinstance(found, ClientApp) else None


def references(config: Config) -> dict[str, str]:
    """The `module:name` or `file.py:name` behind each setting that names code."""
    found = {}
    if config.model and not config.model.name.startswith(zoo.PREFIXES):
        found["model"] = MODELS.reference(config.model.name)
    if config.client:
        found["client"] = CLIENTS.reference(config.client.name)
    if config.attack:
        found["attack"] = ATTACKS.reference(config.attack.name)
    if config.data.name and is_data_code(config.data.name):
        found["data"] = DATA_SETS.reference(config.data.name)
    found["data.partition"] = PARTITIONS.reference(config.data.partition.name)
    for tier, section in (("edge", config.edge), ("server", config.server)):
        for depth, stage in enumerate(section.stages if section else ()):
            found[tier + ".then" * depth] = STRATEGIES.reference(stage.name)
    if config.outliers and config.outliers.data and is_data_code(config.outliers.data):
        found["outliers.data"] = DATA_SETS.reference(config.outliers.data)
    if config.model and "model" in found and (qnode := config.model.options.get("qnode")):
        found["model.qnode"] = qnode
    if config.client and (server_app := config.client.options.get("server_app")):
        found["client.server_app"] = server_app
    return found


def plug_ins(config: Config) -> dict[str, str]:
    """Those of `references` that are not Hedgerow's own."""
    known = (MODELS, ATTACKS, PARTITIONS, DATA_SETS, STRATEGIES)
    built_in = {reference for catalogue in known for reference in catalogue.built_in.values()}
    return {key: found for key, found in references(config).items() if found not in built_in}


def own_code(config: Config) -> dict[str, str]:
    """The text of each `file.py` that the config names, for machines that lack the file."""
    return {path: source_of(path) for path in map(file_of, references(config).values()) if path}
