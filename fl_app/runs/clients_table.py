"""clients.csv: how each client fared, from the run's decisions and the client's own figures."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from clients.tasks.metrics import Metrics
from edge.messages import Drop, DropReasons
from strategies.codes import Code


def client_rows(
    manifest: Mapping[str, Any], drop_reasons: Mapping[int, DropReasons], metrics: Metrics
) -> list[dict[str, Any]]:
    """A revoked client has a row only if it replied at least once."""
    rows, edge_names = [], manifest.get("edges")
    for number, facts in enumerate(manifest["clients"]):
        if number in drop_reasons or not facts.get("revoked"):
            row = client_row(number, facts, drop_reasons.get(number, {}), metrics)
            if edge_names and row["edge"] is not None:
                row["edge"] = edge_names[row["edge"]]
            rows.append(row)
    return rows


def client_row(
    number: int, facts: Mapping[str, Any], drop_reasons: DropReasons, metrics: Metrics
) -> dict[str, Any]:
    dropped = sum(drop is not None for drop in drop_reasons.values())
    counted = sum(facts["classes"]) + facts.get("outliers", 0) if "classes" in facts else None
    return {
        "client": number,
        "name": facts.get("name") or f"client {number}",
        "edge": facts["edge"],
        "examples": facts.get("examples", counted),
        "rounds_kept": len(drop_reasons) - dropped,
        "rounds_dropped": dropped,
        "reason": main_drop(drop_reasons).reason,
        **{key: facts.get(key) for key in metrics.local},
    }


def main_drop(drop_reasons: DropReasons) -> Drop:
    """The commonest drop of the commonest kind. A bad record counts only as a last resort."""
    drops = Counter(drop for drop in drop_reasons.values() if drop)
    kinds = Counter(drop.kind for drop in drops.elements() if drop.code != Code.BAD_RECORD)
    return max(drops, key=lambda drop: (kinds[drop.kind], drops[drop]), default=Drop("", ""))
