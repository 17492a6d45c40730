"""Which strategies may follow which. An order that would switch one of them off is refused."""

from collections.abc import Sequence
from itertools import combinations

from flwr.serverapp.strategy import FedProx

from strategies.base import Aggregator, Role
from strategies.fedavg import FedAvg, Oracle
from strategies.noisy_mean import NoisyMean
from strategies.plugins import PluginError
from strategies.validation_only import ValidationOnly

_NEUTRAL = (FedAvg, Oracle, FedProx)
"""These pass on every update as it came, so they may stand on either side of a noisy mean."""


def refuse_bad_order(stages: Sequence[tuple[str, Aggregator]]) -> None:
    """`stages` has the name and the strategy of each stage of a chain."""
    for (first_name, first), (later_name, later) in combinations(stages, 2):
        if isinstance(later, NoisyMean) and not _is_neutral(first):
            raise PluginError(_breaks_privacy(first_name, "come before", later_name))
        if isinstance(first, NoisyMean) and not (
            _is_neutral(later) or later.chain_role is Role.STEP
        ):
            raise PluginError(_breaks_privacy(later_name, "follow", first_name))
        if isinstance(later, ValidationOnly):
            raise PluginError(f"{later_name} asks no client, so it cannot follow {first_name}")
        if combines(first) and later.chain_role in (Role.FILTER, Role.COMBINER):
            if later.chain_role is Role.COMBINER:
                cure = "Keep one of them, or use one at the edges and the other at the server"
            else:
                cure = f"Put {later_name} before {first_name}"
            raise PluginError(
                f"{later_name} cannot follow {first_name}, which combines the updates into one "
                f"and so leaves it no senders to tell apart. {cure}"
            )


def combines(strategy: Aggregator) -> bool:
    """Whether one model is all that is left after it."""
    return strategy.chain_role in (Role.COMBINER, Role.STEP)


def _is_neutral(strategy: Aggregator) -> bool:
    return type(getattr(strategy, "__wrapped__", strategy)) in _NEUTRAL


def _breaks_privacy(other: str, position: str, private: str) -> str:
    return (
        f"{other} cannot {position} {private}, whose noise hides a sender only in the equal mean "
        f"of all replies. Start the chain with {private}, and follow it with nothing or with an "
        "optimiser such as server-momentum. A filter or a weighted mean can run at the other tier"
    )
