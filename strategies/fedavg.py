"""The plain mean and the mean weighted by example counts."""

from collections.abc import Sequence

from strategies.arrays import Weights
from strategies.base import Aggregator, Outcome, average
from strategies.updates import Update


class FedAvg(Aggregator):
    """The plain mean of the models. Flower's class of this name is the weighted one."""

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        return average(updates, [update.client_count for update in updates])


class WeightedFedAvg(Aggregator):
    """The mean of the models, weighted by the example counts that their senders report."""

    def aggregate(self, model: Weights, updates: Sequence[Update]) -> Outcome:
        return average(updates, [update.size for update in updates])


class Oracle(FedAvg):
    """The plain mean of the honest clients: the simulator leaves the attackers out."""

    counts_clients = True
