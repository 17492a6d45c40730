"""From a config's sections to the partitions, models, strategies and attacks that they name."""

import inspect
from typing import TYPE_CHECKING

import numpy as np

from clients.attacks.base import Attack
from clients.data import flower_datasets
from clients.data.examples import Indices, Shape
from clients.errors import DataError
from clients.quantum.model import QuantumModel
from clients.specs import InputSpec
from clients.training.client import Client
from fl_app.config.names import CLIENTS, MODEL_ARGUMENTS, MODELS, PARTITIONS, attack_class
from fl_app.config.schema import Component, Config, Strategy
from strategies import registry
from strategies.base import Aggregator
from strategies.context import StrategyContext
from strategies.plugins import StateError, load_reference

if TYPE_CHECKING:
    from torch import nn


def partition(
    section: Component, labels: Indices, count: int, rng: np.random.Generator
) -> list[Indices]:
    if count > len(labels):
        raise DataError(f"{len(labels)} examples are too few for topology.clients: {count}")
    rule = PARTITIONS.load(section.name)
    if hasattr(rule, "load_partition"):
        return flower_datasets.partition_with(rule, labels, count, rng, **section.options)
    return rule(labels, count, rng, **section.options)


def build_attack(config: Config, spec: InputSpec) -> Attack:
    section = config.attack
    attack = attack_class(section.name)(**section.options) if section else Attack()
    vars(attack).setdefault("spec", spec)  # unless the attack uses that name itself
    return attack


def build_client(config: Config) -> Client:
    if not config.client:
        return Client()
    client = CLIENTS.load(config.client.name)(**config.client.options)
    if "context" in vars(client):
        raise StateError(
            f"{type(client).__name__}.context is set by Hedgerow in each round, so your own value "
            "would be lost. Give that attribute another name"
        )
    return client


def build_strategy(
    section: Strategy, context: StrategyContext, malicious: frozenset[int] = frozenset()
) -> Aggregator:
    then = build_strategy(section.then, context, malicious) if section.then else None
    attackers = malicious if section.true_attacker_count else None
    return registry.create(section.name, section.options, context, attackers, then)


def build_model(section: Component, shape: Shape, outputs: int, hashed: int = 0) -> "nn.Module":
    """A task with no data passes an empty `shape`, and the factory then gets only its options."""
    options = section.options
    factory = MODELS.load(section.name)
    if factory is QuantumModel:
        qnode = options.pop("qnode", None)
        return QuantumModel(**options, qnode=qnode and load_reference(qnode))(shape, outputs)
    if not shape:
        return factory(**options)
    accepted = inspect.signature(factory).parameters
    offered = zip(MODEL_ARGUMENTS, (shape, outputs, outputs, shape[0], hashed), strict=True)
    return factory(**{name: value for name, value in offered if name in accepted}, **options)
