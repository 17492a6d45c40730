"""A run in a few figures, computed from its records alone."""

import contextlib
import platform
from collections import Counter
from importlib.metadata import version
from statistics import fmean, median
from typing import Any, Literal

import numpy as np

from clients.tasks.metrics import Metrics
from edge.messages import Drop
from fl_app.config.names import task_kind
from fl_app.config.schema import Attack
from fl_app.errors import InputError
from fl_app.runs.clients_table import client_rows
from fl_app.runs.decisions import drop_reasons_of
from fl_app.runs.diagnosis import always_failed, diagnose, has_changed, last_measured
from fl_app.runs.files import csv_text, read_json, write_atomically
from fl_app.runs.folder import RunFolder, read_tensors
from fl_app.runs.migration import warning_code
from strategies.arrays import digest
from strategies.codes import Code

Status = Literal["running", "completed", "failed", "interrupted"]
Row = dict[str, str]


def summarise(folder: RunFolder, status: Status, error: str | None = None) -> dict[str, Any]:
    """Write clients.csv and summary.json, and return the summary."""
    decisions = folder.decisions()
    if folder.federation_file.exists():
        manifest, metrics = read_json(folder.federation_file), task_kind(folder.config).metrics
        if rows := client_rows(manifest, drop_reasons_of(decisions), metrics):
            lines = [list(rows[0]), *(list(row.values()) for row in rows)]
            write_atomically(folder.clients_file, csv_text(lines))
    summary = _from_records(folder, decisions, status, error)
    folder.write_summary(summary)
    return summary


def note_progress(folder: RunFolder, record: dict[str, Any]) -> None:
    """Keep a running summary current, without reading every earlier round again."""
    figures = _copied_from(record, task_kind(folder.config).metrics)
    folder.write_summary({"status": "running", "error": None, "rounds": record["round"]} | figures)


def current_summary(folder: RunFolder) -> dict[str, Any]:
    """The saved summary if it is complete and up to date, and else one made from the records."""
    saved = folder.summary()
    if saved["rounds"] == folder.completed_rounds() and "warnings" in saved:
        if "warning_codes" not in saved:
            saved["warning_codes"] = [warning_code(warning) for warning in saved["warnings"]]
        return saved
    recorded = {"versions": saved["versions"]} if "versions" in saved else {}
    return (
        saved
        | _from_records(folder, folder.decisions(), saved["status"], saved.get("error"))
        | recorded
    )


def _from_records(
    folder: RunFolder, decisions: list[Row], status: Status, error: str | None
) -> dict[str, Any]:
    rounds, metrics = folder.rounds(), task_kind(folder.config).metrics
    last = last_measured(rounds, metrics) if rounds else {}
    facts = read_json(folder.federation_file) if folder.federation_file.exists() else {}
    model, notes = (
        read_tensors(folder.model_file) if rounds and folder.model_file.exists() else ({}, {})
    )
    second_half = [record[metrics.main.key] for record in rounds[max(0, len(rounds) // 2 - 1) :]]
    changes = np.diff([] if None in second_half else second_half)
    summary: dict[str, Any] = {
        "status": status,
        "error": error,
        "warnings": [],
        "warning_codes": [],
        "rounds": len(rounds),
        **_copied_from(last, metrics),
        "best_round": best_of(folder).get("round"),
        f"{metrics.main.key}_last5": _last_five(rounds, metrics.main.key),
        f"{metrics.validation}_last5": _last_five(rounds, metrics.validation),
        "instability": float(changes.std()) if len(changes) else None,
        metrics.baseline.key: facts.get(metrics.baseline.key),
        **_shares_kept(decisions, folder.config.attack),
        "seconds_per_round": median(record["seconds"] for record in rounds) if rounds else None,
        "simulated_seconds": sum(r.get("simulated_seconds", 0) for r in rounds) or None,
        "parameters": notes.get("parameters"),
        "weights_sha256": digest(model) if model else None,
        "versions": {"python": platform.python_version()}
        | {package: version(package) for package in ("hedgerow", "flwr", "torch", "numpy")},
    }
    warnings = diagnose(folder.config, rounds, summary, _reasons(decisions))
    if any(map(has_changed, rounds)):  # otherwise the one warning has given the reason already
        warnings |= always_failed(decisions)
    return summary | {
        "warnings": list(warnings.values()),
        "warning_codes": [code.value for code in warnings],
    }


def best_of(folder: RunFolder) -> dict[str, Any]:
    """The notes of the best model so far."""
    return read_tensors(folder.best_file, arrays=False)[1] if folder.best_file.exists() else {}


def conclude(folder: RunFolder, status: Status, error: str | None = None) -> None:
    """Summarise a run that went wrong. If the disk is full, the earlier summary stands."""
    with contextlib.suppress(OSError, InputError):
        summarise(folder, status, error)


def _copied_from(record: dict[str, Any], metrics: Metrics) -> dict[str, Any]:
    keys = (*metrics.summarised, "backdoor_success", "train_loss", "device", "threads")
    return {key: record.get(key) for key in keys}


def _last_five(rounds: list[dict[str, Any]], key: str) -> float | None:
    values = [record[key] for record in rounds[-5:] if record[key] is not None]
    return fmean(values) if values else None


def _reasons(decisions: list[Row]) -> Counter[Drop]:
    """Why replies were dropped. That an edge abstained only repeats its clients' reasons."""
    return Counter(
        Drop(row["code"], row["reason"])
        for row in decisions
        if row["kept"] == "0" and row["code"] != Code.ABSTAINED
    )


def _shares_kept(decisions: list[Row], attack: Attack | None) -> dict[str, float | None]:
    """Of the clients' replies, those that reached the global model.

    An attacker's count only in the rounds that it attacks, and a missing reply never does.
    """
    rejected = {(r["round"], r["edge"]) for r in decisions if not r["client"] and r["kept"] == "0"}
    tally = Counter(
        (row["malicious"], "0" if (row["round"], row["edge"]) in rejected else row["kept"])
        for row in decisions
        if row["client"]
        and row["code"] != Code.NO_REPLY
        and (row["malicious"] != "1" or (attack and attack.is_on(int(row["round"]))))
    )
    shares = {}
    for key, flag in (("honest_kept", "0"), ("malicious_kept", "1")):
        judged = tally[flag, "1"] + tally[flag, "0"]
        is_known = judged and not tally[flag, ""]  # a median does not say whom it kept
        shares[key] = tally[flag, "1"] / judged if is_known else None
    return shares
