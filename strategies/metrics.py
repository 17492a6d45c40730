"""Averages the metrics that clients report, weighted by their examples, across the tiers."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

EXAMPLES = "num-examples"
CLIENT_COUNT = "num-clients"

Means = dict[str, tuple[float, float]]
"""For each metric, its mean and the number of examples behind that."""

# A client may report anything, so these bound what is kept.
_MOST_METRICS = 100
_LONGEST_NAME = 100
_LARGEST = 1e100


def own_means(metrics: Mapping[str, float]) -> Means:
    """Return one client's metrics, without its counts or any value that is not finite."""
    names = [name for name in metrics if name not in (EXAMPLES, CLIENT_COUNT)]
    return merged([{name: (metrics[name], metrics.get(EXAMPLES, 1)) for name in names}])


def merged(parts: Iterable[Means]) -> Means:
    found: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for part in parts:
        for name, (mean, weight) in list(part.items())[:_MOST_METRICS]:
            if abs(mean) < _LARGEST and 0 < weight < _LARGEST and len(name) <= _LONGEST_NAME:
                found[name].append((mean, weight))
    means = {}
    for name, pairs in found.items():
        total = math.fsum(weight for _, weight in pairs)
        means[name] = (math.fsum(mean * (weight / total) for mean, weight in pairs), total)
    return means


def values_of(means: Means) -> dict[str, float]:
    return {name: mean for name, (mean, _) in means.items()}
