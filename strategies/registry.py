"""Names for strategies, and how one is built from its name."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flwr.serverapp import strategy as flower

from strategies.base import Aggregator
from strategies.chain import Chain
from strategies.context import StrategyContext
from strategies.fedavg import FedAvg
from strategies.flower_adapter import (
    TAKE_EVERY_NODE,
    FlowerAdapter,
    Setting,
    needs_adapter,
    uses_flowers_privacy,
)
from strategies.plugins import Catalogue, PluginError

STRATEGIES = Catalogue(
    "strategy",
    "hedgerow.strategies",
    {
        "class-audit": "strategies.class_audit:ClassAudit",
        "trigger-scan": "strategies.trigger_scan:TriggerScan",
        "accuracy-filter": "strategies.accuracy_filter:EdgeStrategy",
        "fedavg": "strategies.fedavg:FedAvg",
        "weighted-fedavg": "strategies.fedavg:WeightedFedAvg",
        "server-momentum": "strategies.server_momentum:ServerMomentum",
        "server-training": "strategies.server_training:ServerTraining",
        "fltrust": "strategies.fltrust:FLTrust",
        "fedgreed": "strategies.fedgreed:FedGreed",
        "fedval": "strategies.fedval:FedVal",
        "flame": "strategies.flame:Flame",
        "geometric-median": "strategies.geometric_median:GeometricMedian",
        "centred-clipping": "strategies.centred_clipping:CentredClipping",
        "boba": "strategies.boba:Boba",
        "nnm": "strategies.nnm:NearestNeighbourMixing",
        "oracle": "strategies.fedavg:Oracle",
        "validation-only": "strategies.validation_only:ValidationOnly",
        "median": "flwr.serverapp.strategy:FedMedian",
        "trimmed-mean": "flwr.serverapp.strategy:FedTrimmedAvg",
        "krum": "flwr.serverapp.strategy:Krum",
        "multikrum": "flwr.serverapp.strategy:MultiKrum",
        "bulyan": "flwr.serverapp.strategy:Bulyan",
        "fedprox": "flwr.serverapp.strategy:FedProx",
        "fedadam": "flwr.serverapp.strategy:FedAdam",
        "fedadagrad": "flwr.serverapp.strategy:FedAdagrad",
        "fedyogi": "flwr.serverapp.strategy:FedYogi",
        "fedavgm": "flwr.serverapp.strategy:FedAvgM",
        "qfedavg": "flwr.serverapp.strategy:QFedAvg",
        "dp-fixed-clipping": "strategies.noisy_mean:NoisyMean",
        "dp-adaptive-clipping": "strategies.noisy_mean:AdaptiveNoisyMean",
    },
    aliases={"fedmedian": "median", "fedtrimmedavg": "trimmed-mean"},
)

RESERVED = frozenset(
    {
        "context",
        "strategy",
        "fraction_train",
        "fraction_evaluate",
        "weighted_by_key",
        *TAKE_EVERY_NODE,
    }
    | {"arrayrecord_key", "configrecord_key", "train_metrics_aggr_fn", "evaluate_metrics_aggr_fn"}
)


def strategy_class(name: str, *, at_edge: bool = False) -> type[flower.Strategy]:
    found = STRATEGIES.load(name)
    if not (inspect.isclass(found) and issubclass(found, flower.Strategy)):
        raise PluginError(f"{name} is not a subclass of flwr.serverapp.strategy.Strategy")
    if at_edge and issubclass(found, flower.FedAvgM):
        raise PluginError(
            f"{name} cannot run at an edge: it steps from its own last model and ignores the "
            "global one. Use it under server:, or use server-momentum here."
        )
    return found


def create(
    name: str,
    options: Mapping[str, Any],
    context: StrategyContext,
    attackers: frozenset[int] | None = None,
    then: Aggregator | None = None,
) -> Aggregator:
    """Given `attackers`, a rival is told in each round how many of them replied.

    `then` follows this strategy or, if its constructor takes a `strategy`, goes inside it.
    """
    kind = strategy_class(name)
    if attackers is not None:
        context = replace(
            context, count_attackers=lambda sent: sum(each.sender in attackers for each in sent)
        )
    offered = TAKE_EVERY_NODE | {"context": context, "strategy": then or FedAvg()}
    accepted = inspect.signature(kind).parameters
    strategy = kind(**{key: offered[key] for key in offered if key in accepted} | dict(options))
    if uses_flowers_privacy(strategy):
        raise PluginError(
            "Flower's differential-privacy wrappers size their noise without regard to the mean "
            "that is taken, and mishandle buffers. Use dp-fixed-clipping or dp-adaptive-clipping"
        )
    if not isinstance(strategy, Aggregator) or needs_adapter(strategy):
        setting = Setting(context.parameters, context.rng, options, context.count_attackers)
        strategy = FlowerAdapter(strategy, setting)
    if then is None or "strategy" in accepted:
        return strategy
    # A new config's order is checked as it is read. A stored run goes on in the order that it has.
    return Chain(strategy, then, checks_order=False)
