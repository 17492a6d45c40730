"""Means of what clients report, weighted by their examples, which carry from tier to tier."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

EXAMPLES = "num-examples"
CLIENT_COUNT = "num-clients"

Means = dict[str, tuple[float, float]]
"""For each metric, its mean and the number of examples behind that."""

_MOST_METRICS, _LONGEST_NAME, _LARGEST = 100, 100, 1e100


def own_means(metrics: Mapping[str, float]) -> Means:
    """One client's. What is not a finite number is left out, as are the counts."""
    names = [name for name in metrics if name not in (EXAMPLES, CLIENT_COUNT)]
    return merged([{name: (metrics[name], metrics.get(EXAMPLES, 1)) for name in names}])


def merged(parts: Iterable[Means]) -> Means:
    found: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for part in parts:
        for name, (mean, weight) in list(part.items())[:_MOST_METRICS]:
            if abs(mean) < _LARGEST and 0 < weight < _LARGEST and len(name) <= _LONGEST_NAME:
                found[name].append((mean, weight))
    totals = {name: math.fsum(weight for _, weight in pairs) for name, pairs in found.items()}
    return {
        name: (math.fsum(mean * (weight / total) for mean, weight in found[name]), total)
        for name, total in totals.items()
    }


def values_of(means: Means) -> dict[str, float]:
    return {name: mean for name, (mean, _) in means.items()}
