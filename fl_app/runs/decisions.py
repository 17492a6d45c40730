"""The verdicts of both tiers, and what they mean for each client."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from edge.messages import Drop, DropReasons
from strategies.base import Verdict
from strategies.codes import Code

_MOST_CHARACTERS = 400


@dataclass(frozen=True)
class Decision:
    tier: str
    edge: int | None
    client: int | None
    """None if the verdict is on the edge."""
    verdict: Verdict


def drop_of(verdict: Verdict) -> Drop:
    """Its code and its reason, each cut to one line, since they may come from another machine."""
    code, reason = (" ".join(text.split()) for text in (verdict.code, verdict.reason))
    return Drop(code[:_MOST_CHARACTERS], reason[:_MOST_CHARACTERS])


def drops_in_round(decisions: Sequence[Decision]) -> dict[int, Drop | None]:
    """For each client that replied: None if any of its replies reached the global model."""
    with_edge = {
        each.edge: _with_its_edge(drop_of(each.verdict))
        for each in decisions
        if each.client is None
        and each.verdict.kept is False
        and each.verdict.code != Code.ABSTAINED
    }
    drops: dict[int, Drop | None] = {}
    for each in decisions:
        if each.client is None or each.verdict.code == Code.NO_REPLY:
            continue
        if each.client in drops and drops[each.client] is None:
            continue  # it was kept in an earlier edge round
        is_dropped = each.verdict.kept is False
        drops[each.client] = drop_of(each.verdict) if is_dropped else with_edge.get(each.edge)
    return drops


def drop_reasons_of(rows: Iterable[Mapping[str, str]]) -> dict[int, DropReasons]:
    """By client, from the rows of decisions.csv."""
    rounds: dict[int, list[Decision]] = defaultdict(list)
    for row in rows:
        edge, client = (int(row[key]) if row[key] else None for key in ("edge", "client"))
        verdict = Verdict(kept=row["kept"] != "0", code=row["code"], reason=row["reason"])
        rounds[int(row["round"])].append(Decision(row["tier"], edge, client, verdict))
    drop_reasons: dict[int, DropReasons] = defaultdict(dict)
    for number, decisions in rounds.items():
        for client, drop in drops_in_round(decisions).items():
            drop_reasons[client][number] = drop
    return dict(drop_reasons)


def _with_its_edge(of_edge: Drop) -> Drop:
    reason = Code.EDGE_DROPPED.reason(reason=of_edge.reason or "no reason given")
    return Drop(Code.EDGE_DROPPED.value, reason, of_edge)
