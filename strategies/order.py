"""Which strategies may follow which. An order that would switch one of them off is refused."""

from collections.abc import Sequence
from itertools import combinations

from flwr.serverapp.strategy import FedProx

from strategies.base import Aggregator
from strategies.fedavg import FedAvg, Oracle
from strategies.noisy_mean import NoisyMean
from strategies.plugins import PluginError

_NEUTRAL = (FedAvg, Oracle, FedProx)
"""These pass on every update as it came, so they may stand on either side of a noisy mean."""


def refuse_bad_order(stages: Sequence[tuple[str, Aggregator]]) -> None:
    """`stages` has the name and the strategy of each stage of a chain."""
    for (first_name, first), (later_name, later) in combinations(stages, 2):
        if isinstance(later, NoisyMean) and not _is_neutral(first):
            raise PluginError(_breaks_privacy(first_name, "come before", later_name))
        if isinstance(first, NoisyMean) and not (_is_neutral(later) or later.optimises):
            raise PluginError(_breaks_privacy(later_name, "follow", first_name))
        if first.blends and later.needs_each_update:
            if later.blends:
                cure = "Keep one of them, or use one at the edges and the other at the server"
            else:
                cure = f"Put {later_name} before {first_name}"
            raise PluginError(
                f"{later_name} cannot follow {first_name}, which combines the updates into one "
                f"and so leaves it no senders to tell apart. {cure}"
            )


def _is_neutral(strategy: Aggregator) -> bool:
    return type(getattr(strategy, "__wrapped__", strategy)) in _NEUTRAL


def _breaks_privacy(other: str, position: str, private: str) -> str:
    return (
        f"{other} cannot {position} {private}, whose noise hides a sender only in the equal mean "
        f"of all replies. Start the chain with {private}, and follow it with nothing or with an "
        "optimiser such as server-momentum. A filter or a weighted mean can run at the other tier"
    )
