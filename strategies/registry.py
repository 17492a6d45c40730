"""Names for strategies, and what it takes to run Flower's own unmodified."""

import inspect
from collections.abc import Mapping
from typing import Any

from flwr.serverapp import strategy as flower

from strategies.context import StrategyContext
from strategies.plugins import Catalogue, PluginError

STRATEGIES = Catalogue(
    "strategy",
    "hedgerow.strategies",
    {
        "class-audit": "strategies.class_audit:ClassAudit",
        "accuracy-filter": "strategies.accuracy_filter:EdgeStrategy",
        "fedavg": "strategies.fedavg:FedAvg",
        "weighted-fedavg": "strategies.fedavg:WeightedFedAvg",
        "server-momentum": "strategies.server_momentum:ServerMomentum",
        "fltrust": "strategies.fltrust:FLTrust",
        "fedgreed": "strategies.fedgreed:FedGreed",
        "geometric-median": "strategies.geometric_median:GeometricMedian",
        "centred-clipping": "strategies.centred_clipping:CentredClipping",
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
    },
    aliases={"fedmedian": "median", "fedtrimmedavg": "trimmed-mean"},
)

# The exchange samples the clients, so Flower's strategies must take all that their Grid shows.
_FIXED = {"min_train_nodes": 1, "min_evaluate_nodes": 1, "min_available_nodes": 1}
SET_EACH_ROUND = ("beta", "num_malicious_nodes", "num_nodes_to_select")
RESERVED = frozenset(
    {"context", "fraction_train", "fraction_evaluate", "weighted_by_key", *_FIXED}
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


def takes_attacker_count(kind: type[flower.Strategy]) -> bool:
    return issubclass(kind, flower.MultiKrum | flower.Bulyan | flower.FedTrimmedAvg)


def least_replies(kind: type[flower.Strategy], options: Mapping[str, Any]) -> int:
    """With fewer, the strategy gives no model."""
    return 4 * options.get("num_malicious_nodes", 0) + 3 if issubclass(kind, flower.Bulyan) else 1


def create(
    kind: type[flower.Strategy],
    options: Mapping[str, Any],
    context: StrategyContext,
    *,
    senders: int,
    attackers: int | None = None,
) -> flower.Strategy:
    """Build a strategy for `senders` replies, of which it may be told the `attackers`."""
    accepted = inspect.signature(kind).parameters
    offered: dict[str, Any] = _FIXED | {"context": context}
    arguments = {name: value for name, value in offered.items() if name in accepted} | dict(options)
    if attackers is not None and issubclass(kind, flower.FedTrimmedAvg):
        # Flower cuts int(beta * n) from each end, and at least one value must remain.
        arguments["beta"] = (min(attackers, (senders - 1) // 2) + 0.25) / senders
    elif attackers is not None:
        arguments["num_malicious_nodes"] = attackers
    if kind is flower.MultiKrum:  # whose own default selects one reply, which is Krum
        honest = senders - arguments.get("num_malicious_nodes", 0)
        arguments.setdefault("num_nodes_to_select", max(1, honest))
    strategy = kind(**arguments)
    if isinstance(strategy, flower.FedAvg):  # a subclass may hide these from its constructor
        vars(strategy).update(_FIXED)
    return strategy
