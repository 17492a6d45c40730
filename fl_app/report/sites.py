"""What a run says about each client: who was excluded and why, and whom joining paid."""

import re
from collections import Counter
from itertools import starmap
from typing import Any

import pandas as pd

from clients.data.names import listed
from edge.messages import Drop
from fl_app.report.labels import counted
from fl_app.report.study import Run
from fl_app.report.tables import texts_of
from fl_app.runs.clients_table import main_drop
from fl_app.runs.diagnosis import WarningCode
from strategies.codes import WORDING, Code

_MOST_NAMED, _MOST_REASONS = 5, 3
_LATELY = 3
"""A client dropped in this many last rounds is excluded, however well it began."""
_LEAST_GAIN = 0.005
"""A smaller difference counts as neither a gain nor a loss."""
_FEW_EXAMPLES = 20
_TITLES = ("Published", "Personal", "Alone")
_KIND_NAMES: dict[str, str] = {
    Code.FAILED: "failed",
    Code.NO_QUORUM: "no quorum",
    Code.UNUSABLE_AGGREGATE: "the aggregate was unusable",
    Code.MISLABELLED: "mislabelled",
    Code.DIFFERENT: "different",
    Code.BACKDOOR: "backdoor",
    Code.UNLIKE_DATA: "unlike data",
}
"""For the reasons whose details differ from client to client."""


def excluded(run: Run) -> pd.DataFrame:
    """The clients dropped in at least half of their rounds, or in each of their last few."""
    clients = run.clients
    is_out = {
        client
        for client, drop_reasons in run.drop_reasons.items()
        if len(drop_reasons) >= _LATELY and None not in list(drop_reasons.values())[-_LATELY:]
    }
    is_mostly_out = clients["rounds_dropped"] >= clients["rounds_kept"].clip(lower=1)
    return clients[is_mostly_out | clients["client"].isin(is_out)].sort_values(
        "rounds_dropped", ascending=False, kind="stable"
    )


def exclusions(run: Run) -> list[str]:
    out, total = excluded(run), len(run.clients)
    if len(out) <= _MOST_NAMED:
        return [
            f"{_called(row['name'], 'Client')} was excluded in {row['rounds_dropped']} of "
            f"{row['rounds_dropped'] + row['rounds_kept']} rounds. "
            f"Reason: {row['reason'] or 'none given'}.{_doubt(run, row)}"
            for row in out.to_dict("records")
        ]
    drops = [main_drop(run.drop_reasons[client]) for client in out["client"]]
    names = {drop.kind: _kind_name(drop) for drop in reversed(drops)}
    commonest = Counter(drop.kind for drop in drops).most_common(_MOST_REASONS)
    why = "; ".join(f"{names[kind]} ({count:,})" for kind, count in commonest)
    return [
        f"{len(out):,} of {total:,} clients were excluded: {listed(out['name'])}. "
        f"Commonest reasons: {why}."
    ]


def local_results(run: Run) -> list[str]:
    """The worst site, and who gained."""
    metric = run.metrics.main
    tested = run.clients.dropna(subset=list(run.metrics.local))
    if (kept := tested.drop(excluded(run).index, errors="ignore")).empty:
        return []
    worst = kept.sort_values(metric.key, kind="stable").iloc[0]
    published, personal, alone = (metric.text(worst[key]) for key in run.metrics.local)
    aside = ", leaving aside the excluded" if len(kept) < len(tested) else ""
    found = [
        f"The published model does worst at {_called(worst['name'])}{aside}: {published} on its "
        f"local test, against {personal} once fine-tuned there and {alone} for a model trained "
        "there alone."
    ]
    gains = _gain(run, kept).sort_values(ascending=False, kind="stable")

    def told(client: int, gain: float) -> str:
        facts = run.manifest["clients"][client]
        name = f"“{facts['name']}”" if facts.get("name") else f"client {client}"
        text = f"{name} by {metric.number(abs(gain))}"
        count = facts.get("local_test", _FEW_EXAMPLES)
        return f"{text} on only {counted(count, 'example')}" if count < _FEW_EXAMPLES else text

    parts = []
    for verb, own in (
        ("gained", gains[gains > _LEAST_GAIN]),
        ("lost", gains[gains < -_LEAST_GAIN][::-1]),
    ):
        names = listed(starmap(told, own.items()), 3)
        parts.append(f"{len(own):,} {verb} ({names})" if len(own) else f"none {verb}")
    return [
        *found,
        f"Of {len(kept):,} clients, {' and '.join(parts)}, in points of their personal model "
        "over training alone.",
    ]


def site_rows(run: Run) -> list[list[str]]:
    """The header, and then the clients: the most dropped first, and then the worst served."""
    facts = pd.DataFrame(run.manifest["clients"])
    metric = run.metrics.main
    local = dict(zip(_TITLES, run.metrics.local, strict=True))
    order = ["is_out", metric.key, "rounds_dropped"]
    clients = run.clients.assign(is_out=run.clients.index.isin(excluded(run).index))
    clients = clients.sort_values(order, ascending=[False, True, False], kind="stable")
    role = facts["malicious"].map({True: " (attacker)", False: ""})
    columns = {
        "Client": clients["name"] + role,
        "Dropped": clients["rounds_dropped"].astype(str)
        + " of "
        + (clients["rounds_dropped"] + clients["rounds_kept"]).astype(str),
        **{title: texts_of(clients[key], metric.number) for title, key in local.items()},
        "Gain": texts_of(_gain(run, clients), lambda gain: metric.number(gain, "+z")),
        "Tested on": texts_of(facts.get("local_test", pd.Series()).astype("Int64"), "{:,}".format),
        "Examples": texts_of(clients["examples"], "{:,}".format),
        "Edge": texts_of(clients["edge"], str),
        "Reason": clients["reason"],
    }
    table = pd.DataFrame(columns).loc[clients.index].fillna("")
    table = table.loc[:, (table != "").any()]
    return [list(table), *table.to_numpy().tolist()]


def _kind_name(drop: Drop) -> str:
    if drop.of_edge:
        return Code.EDGE_DROPPED.reason(reason=_kind_name(drop.of_edge))
    if drop.code in WORDING:
        return _KIND_NAMES.get(drop.code, drop.reason)
    return drop.code or drop.reason or "none given"


def _doubt(run: Run, row: dict[Any, Any]) -> str:
    if main_drop(run.drop_reasons[row["client"]]).code not in (Code.MISLABELLED, Code.DIFFERENT):
        return ""
    if WarningCode.NO_BETTER_THAN_GUESSING in run.summary["warning_codes"]:
        return " That is weak evidence, since the model has learned little."
    is_small = pd.notna(row["examples"]) and row["examples"] < _FEW_EXAMPLES
    return f" That is weak evidence, with under {_FEW_EXAMPLES} examples." if is_small else ""


def _called(name: str, noun: str = "client") -> str:
    """In quotes, so that a name such as `dark` is not read as an ordinary word."""
    if numbered := re.fullmatch(r"client (\d+)", name):
        return f"{noun} {numbered[1]}"
    return f"{noun} “{name}”"


def _gain(run: Run, clients: pd.DataFrame) -> pd.Series:
    _, personal, alone = run.metrics.local
    return clients[personal] - clients[alone]
