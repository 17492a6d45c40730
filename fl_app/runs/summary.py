"""A run in a few figures, computed from its records alone."""

import contextlib
import platform
from collections import Counter
from importlib.metadata import version
from statistics import fmean, median
from typing import Any, Literal

import numpy as np

from edge.messages import Drop
from fl_app.config.schema import Attack
from fl_app.errors import InputError
from fl_app.runs.clients_table import COLUMNS, client_rows
from fl_app.runs.decisions import drop_reasons_of
from fl_app.runs.diagnosis import always_failed, diagnose, has_changed, last_measured
from fl_app.runs.files import csv_text, read_json, write_atomically
from fl_app.runs.folder import RunFolder, read_tensors
from fl_app.runs.migration import warning_code
from strategies.arrays import digest
from strategies.codes import Code

Status = Literal["running", "completed", "failed", "interrupted"]
Row = dict[str, str]

_FROM_LAST_ROUND = (
    *("accuracy", "uncalibrated_accuracy", "validation_accuracy", "balanced_accuracy", "macro_f1"),
    *("auc", "validation_auc", "backdoor_success", "train_loss", "device", "threads"),
)


def summarise(folder: RunFolder, status: Status, error: str | None = None) -> dict[str, Any]:
    """Write clients.csv and summary.json, and return the summary."""
    decisions = folder.decisions()
    if folder.federation_file.exists():
        rows = client_rows(read_json(folder.federation_file), drop_reasons_of(decisions))
        write_atomically(folder.clients_file, csv_text([COLUMNS, *([*r.values()] for r in rows)]))
    summary = _from_records(folder, decisions, status, error)
    folder.write_summary(summary)
    return summary


def note_progress(folder: RunFolder, record: dict[str, Any]) -> None:
    """Keep a running summary current, without reading every earlier round again."""
    figures = {key: record.get(key) for key in _FROM_LAST_ROUND}
    folder.write_summary({"status": "running", "error": None, "rounds": record["round"]} | figures)


def current_summary(folder: RunFolder) -> dict[str, Any]:
    """The saved one, unless the run was killed, is under way or predates warnings."""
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
    rounds = folder.rounds()
    last = last_measured(rounds) if rounds else {}
    facts = read_json(folder.federation_file) if folder.federation_file.exists() else {}
    model, notes = (
        read_tensors(folder.model_file) if rounds and folder.model_file.exists() else ({}, {})
    )
    second_half = [record["accuracy"] for record in rounds[max(0, len(rounds) // 2 - 1) :]]
    changes = np.diff([] if None in second_half else second_half)
    summary: dict[str, Any] = {
        "status": status,
        "error": error,
        "warnings": [],
        "warning_codes": [],
        "rounds": len(rounds),
        **{key: last.get(key) for key in _FROM_LAST_ROUND},
        "best_round": best_of(folder).get("round"),
        "accuracy_last5": _last_five(rounds, "accuracy"),
        "validation_accuracy_last5": _last_five(rounds, "validation_accuracy"),
        "instability": float(changes.std()) if len(changes) else None,
        "majority_accuracy": facts.get("majority_accuracy"),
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
    """For a run that went wrong. On a full disk the earlier summary stands."""
    with contextlib.suppress(OSError, InputError):
        summarise(folder, status, error)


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
