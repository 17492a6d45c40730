"""What a run says about each client: who was excluded and why, and whom joining paid."""

import re
from collections import Counter
from itertools import starmap
from typing import Any

import pandas as pd

from clients.data.names import listed
from edge.messages import Drop
from fl_app.report.study import Run
from fl_app.runs.clients_table import ACCURACIES, main_drop
from fl_app.runs.diagnosis import WarningCode
from strategies.codes import WORDING, Code

_MOST_NAMED, _MOST_REASONS = 5, 3
_LATELY = 3
"""A client dropped in this many last rounds is excluded, however well it began."""
_LEVEL, _FEW = 0.005, 20
_TITLES = {"accuracy": "Published", "personal_accuracy": "Personal", "alone_accuracy": "Alone"}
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
            f"C{_called(row['name'])[1:]} was excluded in {row['rounds_dropped']} of "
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
    tested = run.clients.dropna(subset=list(ACCURACIES))
    if (kept := tested.drop(excluded(run).index, errors="ignore")).empty:
        return []
    worst = kept.sort_values("accuracy", kind="stable").iloc[0]
    aside = ", leaving aside the excluded" * (len(kept) < len(tested))
    found = [
        f"The published model does worst at {_called(worst['name'])}{aside}: "
        f"{worst['accuracy']:.1%} on its local test, against "
        f"{worst['personal_accuracy']:.1%} once fine-tuned there and {worst['alone_accuracy']:.1%} "
        "for a model trained there alone."
    ]
    gains = _gain(kept).sort_values(ascending=False, kind="stable")

    def told(client: int, gain: float) -> str:
        facts = run.manifest["clients"][client]
        name, count = facts.get("name"), facts.get("local_test", _FEW)
        few = f" on only {count} example{'s' * (count > 1)}" * (count < _FEW)
        return f"{f'“{name}”' if name else f'client {client}'} by {100 * abs(gain):.1f}{few}"

    parts = []
    for verb, own in (("gained", gains[gains > _LEVEL]), ("lost", gains[gains < -_LEVEL][::-1])):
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
    order = ["is_out", "accuracy", "rounds_dropped"]
    clients = run.clients.assign(is_out=run.clients.index.isin(excluded(run).index))
    clients = clients.sort_values(order, ascending=[False, True, False], kind="stable")
    role = facts["malicious"].map({True: " (attacker)", False: ""})
    columns = {
        "Client": clients["name"] + role,
        "Dropped": clients["rounds_dropped"].astype(str)
        + " of "
        + (clients["rounds_dropped"] + clients["rounds_kept"]).astype(str),
        **{title: _texts(100 * clients[key], ".1f") for key, title in _TITLES.items()},
        "Gain": _texts(100 * _gain(clients), "+z.1f"),
        "Tested on": _texts(facts.get("local_test", pd.Series()).astype("Int64"), ","),
        "Examples": _texts(clients["examples"], ","),
        "Edge": _texts(clients["edge"], ""),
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
    is_small = pd.notna(row["examples"]) and row["examples"] < _FEW
    return f" That is weak evidence, with under {_FEW} examples." * bool(is_small)


def _called(name: str) -> str:
    """So that a name such as `dark` reads as one."""
    return name if re.fullmatch(r"client \d+", name) else f"client “{name}”"


def _gain(clients: pd.DataFrame) -> pd.Series:
    return clients["personal_accuracy"] - clients["alone_accuracy"]


def _texts(values: pd.Series, form: str) -> pd.Series:
    return values.astype(object).map(lambda value: "" if pd.isna(value) else format(value, form))
