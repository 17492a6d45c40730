"""What went wrong in a run, read from its records, each with its likely cure."""

import math
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from statistics import fmean
from typing import Any

from clients.data.names import listed
from clients.tasks.metrics import Metrics
from edge.messages import Drop
from fl_app.config.names import task_kind
from fl_app.config.schema import Config
from strategies.codes import Code

Record = dict[str, Any]

_ROUNDING = 1e-6
"""A step below this share of the model's length is only float32 rounding."""
_PATIENCE = 5
_DIVERGED = 10
"""A run has diverged if its loss is this many times that of guessing."""
_COLLAPSE = 0.1
_CLIENTS_FAULT = (Code.FAILED, Code.MALFORMED)


class WarningCode(StrEnum):
    """The `warning_codes` of summary.json."""

    NEVER_CHANGED = "never-changed"
    STALLED = "stalled"
    DIVERGED = "diverged"
    GOT_WORSE = "got-worse"
    MOSTLY_DROPPED = "mostly-dropped"
    NO_BETTER_THAN_GUESSING = "no-better-than-guessing"
    ALWAYS_FAILED = "always-failed"
    RESERVE_PUBLISHED = "reserve-published"


Warnings = dict[WarningCode, str]


def has_changed(record: Record) -> bool:
    return record["updated"] and record.get("change", 1.0) > _ROUNDING


def is_working(record: Record) -> bool:
    """Under the floor, a round whose replies are all dropped still improves the reserve."""
    has_floor = "published_round" in record
    return has_changed(record) or (has_floor and record["usable_replies"] > 0)


def last_measured(rounds: Sequence[Record], metrics: Metrics) -> Record:
    return next((r for r in reversed(rounds) if r[metrics.main.key] is not None), rounds[-1])


def patience(config: Config) -> int:
    """The rounds without a first change after which a run gives up: five turns for each client."""
    topology, attack = config.topology, config.attack
    turns = topology.participation * (1 - topology.dropout) or 1
    return math.ceil(_PATIENCE / turns) + (attack.rounds_on if attack and attack.rounds_off else 0)


def never_changed(config: Config, rounds: Sequence[Record], reasons: Counter[Drop]) -> str:
    if any(record["updated"] for record in rounds):
        why = "The clients sent it back as it was. Raise training.lr, or check their training."
    else:
        why = _why_dropped(config, reasons) if reasons else "The strategy returned no model."
    return f"The model never changed in {len(rounds)} rounds. {why}"


def diagnose(
    config: Config, rounds: Sequence[Record], summary: Record, reasons: Counter[Drop]
) -> Warnings:
    """`reasons` counts why replies were dropped."""
    changed = list(map(has_changed, rounds))
    found: Warnings = {}
    if rounds and not any(changed):
        found[WarningCode.NEVER_CHANGED] = never_changed(config, rounds, reasons)
    if rounds and rounds[-1].get("published_round") == 0:
        found[WarningCode.RESERVE_PUBLISHED] = (
            "The published model was trained on the validation examples alone, because that beat "
            "the federation's. Train for more rounds, or set floor: false to publish the "
            "federation's model anyway."
        )
    if not any(changed):
        return found
    kind = task_kind(config)
    metrics, metric = kind.metrics, kind.metrics.main
    last = last_measured(rounds, metrics)
    if changed.count(False) > max(1, len(rounds) / 4) or not any(changed[-3:]):
        is_dropping = reasons and not all(record["updated"] for record in rounds)
        why = _why_dropped(config, reasons) if is_dropping else "Raise training.lr or its schedule."
        found[WarningCode.STALLED] = (
            f"The run stalled: the model stayed as it was in {changed.count(False)} of "
            f"{len(rounds)} rounds. {why}"
        )
    score, baseline = last[metric.key], summary[metrics.baseline.key]
    is_useless = None not in (score, baseline) and score <= baseline + 0.02 * (1 - baseline)
    if last["loss"] is None:
        watched, guessing = "train_loss", rounds[0].get("train_loss")
    else:
        watched, guessing = "loss", kind.guessing_loss(last)
    # A model that blew up may end with dead units and an ordinary loss.
    losses = [record.get(watched) or 0 for record in (rounds if is_useless else [last])]
    if max(losses) > _DIVERGED * max(1.0, guessing or 0):
        found[WarningCode.DIVERGED] = (
            f"The run diverged: its loss reached {max(losses):.3g}. "
            f"Lower training.lr from {config.training.lr:g}{_unless_attacked(config)}."
        )
    elif (fall := _fall(rounds, metrics.validation)) > _COLLAPSE:
        found[WarningCode.GOT_WORSE] = (
            f"The run got worse: validation {metric.name} ended {metric.gap(fall, digits=0)} below "
            f"its best. Lower training.lr from {config.training.lr:g}, "
            f"or any eta{_unless_attacked(config)}."
        )
    if (kept := summary["honest_kept"]) is None:
        kept = 1 - sum(r["dropped"] for r in rounds) / max(1, sum(r["clients"] for r in rounds))
    if kept < 0.5:
        whose = "those that run no attack" if config.attack and summary["honest_kept"] else "all"
        found[WarningCode.MOSTLY_DROPPED] = (
            f"Most replies were dropped: {1 - kept:.0%} of {whose}. {_why_dropped(config, reasons)}"
        )
    if is_useless:
        found[WarningCode.NO_BETTER_THAN_GUESSING] = (
            f"The model is no better than {metrics.baseline.name}: {metric.text(score)} against "
            f"{metric.text(baseline)} for always guessing it. Check the labels, train longer "
            f"(rounds, training.epochs), or try another training.lr{_unless_attacked(config)}."
        )
    return found


def always_failed(decisions: Sequence[dict[str, str]]) -> Warnings:
    """A warning that names the honest clients of which no reply could ever be used."""
    last_failure, worked = {}, set()
    for row in decisions:
        if not row["client"] or row["malicious"] == "1" or row["code"] == Code.NO_REPLY:
            continue
        if row["kept"] == "0" and row["code"] in _CLIENTS_FAULT:
            last_failure[row["client"]] = row
        else:
            worked.add(row["client"])
    failed = [row for client, row in last_failure.items() if client not in worked]
    if not failed:
        return {}
    names = [row.get("name") or f"client {row['client']}" for row in failed]
    warning = (
        f"The model learnt nothing from {listed(names, 5)}, which failed in every round. "
        f"The reason for {names[0]} was: {failed[0]['reason']}"
    )
    return {WarningCode.ALWAYS_FAILED: warning}


def _fall(rounds: Sequence[Record], key: str) -> float:
    """From the best three measured rounds in a row to the last three, since single ones swing."""
    figures = [record[key] for record in rounds if record.get(key) is not None]
    means = [fmean(figures[n : n + 3]) for n in range(len(figures) - 2)]
    return max(means) - means[-1] if means else 0.0


def _why_dropped(config: Config, reasons: Counter[Drop]) -> str:
    drop = reasons.most_common(1)[0][0] if reasons else Drop("", "unknown")
    if drop.code == Code.NON_FINITE:
        cure = f"Training may have diverged: lower training.lr from {config.training.lr:g}."
    elif drop.code == Code.NO_REPLY:
        cure = (
            "Lower topology.dropout."
            if config.topology.dropout
            else "Check that the sites are running."
        )
    elif drop.code in _CLIENTS_FAULT:
        cure = "Mend the clients' code or data."
    else:
        tier = "edge" if config.edge and config.edge.name != "fedavg" else "server"
        cure = f"If the clients are honest, check training.lr, or compare with {tier}=fedavg."
    if not drop.reason:
        return f"The strategy gave no reason. {cure}"
    return f"The commonest reason for a drop was: {drop.reason}. {cure}"


def _unless_attacked(config: Config) -> str:
    return ", unless the attack is the cause" if config.attack and config.attack.clients else ""
