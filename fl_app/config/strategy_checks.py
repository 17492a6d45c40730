"""Checks a tier's strategy, and each that follows it in a chain."""

import inspect

import numpy as np
from flwr.serverapp.strategy import QFedAvg

from edge.round import sample_size
from fl_app.config.names import task_kind
from fl_app.config.options import check_options, validate
from fl_app.config.overrides import Settings
from fl_app.config.schema import Config, Strategy
from fl_app.errors import InputError, blaming
from strategies import registry
from strategies.class_audit import ClassAudit
from strategies.context import StrategyContext
from strategies.flower_adapter import takes_attacker_count
from strategies.noisy_mean import NoisyMean
from strategies.order import refuse_bad_order
from strategies.plugins import describe
from strategies.state import Memory

_NO_CONTEXT = StrategyContext(
    labels=np.arange(2),
    logits=lambda models: np.zeros((len(models), 2, 2), np.float32),
    parameters=[],
    train=dict,
    rng=np.random.default_rng(0),
)


def resolved_strategy(key: str, section: Strategy, config: Config) -> Settings:
    with blaming(f"{key}.name"):
        name = registry.STRATEGIES.canonical(section.name)
        kind = registry.strategy_class(name, at_edge=key.startswith("edge"))
    accepted, given, then = inspect.signature(kind).parameters, section.options, section.then
    if "strategy" in accepted and isinstance(given.get("strategy"), dict) and not then:
        then = validate(Strategy, given.pop("strategy"))  # Flower's word for it
    if issubclass(kind, NoisyMean) and "accountant" in given:
        raise InputError(f"{key}.accountant: {name} has none, and reports no epsilon. Leave it out")
    required = [option for option, p in accepted.items() if p.default is p.empty]
    given = {k: v for k, v in _implied(key, config).items() if k in required} | given
    options = check_options(
        key, kind, given, supplied=registry.RESERVED, siblings=Strategy.model_fields
    )
    if kind.__module__.startswith("flwr."):  # some of whose defaults the adapter replaces
        options = {option: options[option] for option in given}
    if getattr(kind, "needs_validation", False) and not config.data.validation:
        has_data = task_kind(config).has_data
        lack = "data.validation is 0" if has_data else "the config has no data: and model:"
        raise InputError(f"{key}.name: {name} needs a validation set, and {lack}")
    if section.true_attacker_count and not takes_attacker_count(kind):
        raise InputError(f"{key}.true_attacker_count: {name} takes no attacker count")
    # A rehearsal, for what only the constructor can tell, and for state that could not be kept.
    try:
        strategy = registry.create(name, options, _NO_CONTEXT)
    except Exception as error:
        raise InputError(f"{key}: {name} cannot be built: {describe(error)}") from error
    with blaming(key):
        Memory(strategy).save()
    return options | {
        "name": name,
        "true_attacker_count": section.true_attacker_count,
        "then": then and resolved_strategy(f"{key}.then", then, config),
    }


def default_server(edge: Strategy | None, has_validation: bool) -> str:
    """A defence, except above edges with a rival named, which stays the textbook baseline."""
    # A flat server faces the clients itself. An edge that audits may still lie to the server, and
    # one that adds noise cannot filter its clients.
    if edge is None or _has_stage(edge, ClassAudit) or _has_stage(edge, NoisyMean):
        return "class-audit" if has_validation else "median"
    return "fedavg"


def audits(section: Strategy | None) -> bool:
    return section is not None and _has_stage(section, ClassAudit)


def refuse_bad_chains(config: Config) -> None:
    """`config` is resolved, so each stage is known to build."""
    for key, section in (("edge", config.edge), ("server", config.server)):
        if section and section.then:
            stages = [
                (stage.name, registry.create(stage.name, stage.options, _NO_CONTEXT))
                for stage in section.stages
            ]
            with blaming(key):
                refuse_bad_order(stages)
    if config.edge and _has_stage(config.edge, NoisyMean) and _has_stage(config.server, QFedAvg):
        raise InputError(
            "server: qfedavg weighs edges by their clients' losses, which the noise of "
            f"{config.edge.label} does not cover. Use another strategy at the server"
        )


def _has_stage(section: Strategy, kind: type) -> bool:
    return any(issubclass(registry.strategy_class(stage.name), kind) for stage in section.stages)


def _implied(key: str, config: Config) -> Settings:
    """Options that Flower's strategies require, and that the rest of the config already gives."""
    topology = config.topology
    senders = sample_size(topology.clients // (topology.edges or 1), topology.participation)
    if topology.edges and key.startswith("server"):
        senders = topology.edges
    return {"client_learning_rate": config.training.lr, "num_sampled_clients": senders}
