"""clients.csv: how each client fared, from the run's decisions and the client's own figures."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from edge.messages import DropReasons
from edge.round import ABSTAINED, NO_REPLY
from strategies.codes import Code

EDGE_DROPPED = "its edge was dropped"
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


def drop_reasons_of(decisions: Sequence[Mapping[str, str]]) -> dict[int, DropReasons]:
    """A client is kept in a round if any of its replies reached the global model."""
    rejected = {
        (row["round"], row["edge"]): f"{EDGE_DROPPED} ({row['reason']})"
        for row in decisions
        if not row["client"] and row["kept"] == "0" and row["reason"] != ABSTAINED
    }
    drop_reasons: dict[int, DropReasons] = defaultdict(dict)
    for row in decisions:
        if row["client"] and row["reason"] != NO_REPLY:
            own, number = drop_reasons[int(row["client"])], int(row["round"])
            if own.get(number, "") is not None:
                is_dropped = row["kept"] == "0"
                own[number] = (
                    row["reason"] if is_dropped else rejected.get((row["round"], row["edge"]))
                )
    return drop_reasons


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
    reasons = [reason for reason in drop_reasons.values() if reason is not None]
    counted = sum(facts["classes"]) + facts.get("outliers", 0) if "classes" in facts else None
    return {
        "client": number,
        "name": facts.get("name") or f"client {number}",
        "edge": facts["edge"],
        "examples": facts.get("examples", counted),
        "rounds_kept": len(drop_reasons) - len(reasons),
        "rounds_dropped": len(reasons),
        "reason": main_reason(reasons),
        **{key: facts.get(key) for key in ACCURACIES},
    }


def main_reason(reasons: Iterable[str]) -> str:
    """Of the commonest kind, but one that only points at earlier rounds comes last."""
    counts = Counter(reasons)
    kinds = Counter(reason.partition(":")[0] for reason in counts.elements())
    kinds[Code.BAD_RECORD.reason()] = 0
    return max(
        counts, key=lambda reason: (kinds[reason.partition(":")[0]], counts[reason]), default=""
    )
