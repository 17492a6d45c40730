"""clients.csv: how each client fared, from the run's decisions and the client's own figures."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from edge.messages import Drop, DropReasons
from strategies.codes import Code

ACCURACIES = ("accuracy", "personal_accuracy", "alone_accuracy")
COLUMNS = (
    "client",
    "name",
    "edge",
    "examples",
    "rounds_kept",
    "rounds_dropped",
    "reason",
    *ACCURACIES,
)


def client_rows(
    manifest: Mapping[str, Any], drop_reasons: Mapping[int, DropReasons]
) -> list[dict[str, Any]]:
    edges = manifest.get("edges")
    return [
        client_row(
            number,
            facts | {"edge": edges[facts["edge"]]}
            if edges and facts["edge"] is not None
            else facts,
            drop_reasons.get(number, {}),
        )
        for number, facts in enumerate(manifest["clients"])
        if number in drop_reasons or not facts.get("revoked")
    ]


def client_row(number: int, facts: Mapping[str, Any], drop_reasons: DropReasons) -> dict[str, Any]:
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
        **{key: facts.get(key) for key in ACCURACIES},
    }


def main_drop(drop_reasons: DropReasons) -> Drop:
    """Of the commonest kind, but one that only points at earlier rounds comes last."""
    drops = Counter(drop for drop in drop_reasons.values() if drop)
    kinds = Counter(drop.kind for drop in drops.elements() if drop.code != Code.BAD_RECORD)
    return max(drops, key=lambda drop: (kinds[drop.kind], drops[drop]), default=Drop("", ""))
