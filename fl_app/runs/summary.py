"""A run in a few figures, computed from its records alone."""

import contextlib
import csv
import hashlib
import io
import platform
from collections import Counter
from importlib.metadata import version
from statistics import fmean, median
from typing import Any, Literal

import numpy as np

from fl_app.errors import InputError
from fl_app.runs.files import read_json
from fl_app.runs.folder import RunFolder, read_tensors
from strategies.arrays import Weights

Status = Literal["completed", "failed", "interrupted"]

_FROM_LAST_ROUND = (
    *("accuracy", "uncalibrated_accuracy", "validation_accuracy", "balanced_accuracy"),
    *("auc", "validation_auc", "backdoor_success"),
)


def summarise(folder: RunFolder, status: Status, error: str | None = None) -> None:
    folder.write_summary(_from_records(folder, status, error))


def current_summary(folder: RunFolder) -> dict[str, Any]:
    """The saved one, brought up to date if the run was killed or is still under way."""
    saved = folder.summary()
    if saved["rounds"] == folder.completed_rounds():
        return saved
    return saved | _from_records(folder, saved["status"], saved.get("error"))


def _from_records(folder: RunFolder, status: Status, error: str | None) -> dict[str, Any]:
    rounds = folder.rounds()
    last = rounds[-1] if rounds else {}
    facts = read_json(folder.federation_file) if folder.federation_file.exists() else {}
    model, notes = read_tensors(folder.model_file) if rounds else ({}, {})
    changes = np.diff([record["accuracy"] for record in rounds[max(0, len(rounds) // 2 - 1) :]])
    return {
        "status": status,
        "error": error,
        "rounds": len(rounds),
        **{key: last.get(key) for key in _FROM_LAST_ROUND},
        "accuracy_last5": _last_five(rounds, "accuracy"),
        "validation_accuracy_last5": _last_five(rounds, "validation_accuracy"),
        "instability": float(changes.std()) if len(changes) else None,
        "majority_accuracy": facts.get("majority_accuracy"),
        **_shares_kept(folder),
        "seconds_per_round": median(record["seconds"] for record in rounds) if rounds else None,
        "parameters": notes.get("parameters"),
        "weights_sha256": digest(model) if model else None,
        "versions": {"python": platform.python_version()}
        | {package: version(package) for package in ("hedgerow", "flwr", "torch", "numpy")},
    }


def conclude(folder: RunFolder, status: Status, error: str | None = None) -> None:
    """For a run that went wrong. On a full disk the earlier summary stands."""
    with contextlib.suppress(OSError, InputError):
        summarise(folder, status, error)


def digest(model: Weights) -> str:
    sha = hashlib.sha256()
    for name in sorted(model):
        sha.update(name.encode() + model[name].tobytes())
    return sha.hexdigest()


def _last_five(rounds: list[dict[str, Any]], key: str) -> float | None:
    values = [record[key] for record in rounds[-5:] if record[key] is not None]
    return fmean(values) if values else None


def _shares_kept(folder: RunFolder) -> dict[str, float | None]:
    """Of the clients' replies. A client that sent none was neither kept nor dropped."""
    text = io.StringIO(folder.committed(folder.decisions_file).decode())
    tally = Counter(
        (row["malicious"], row["kept"])
        for row in csv.DictReader(text)
        if row["client"] and row["reason"] != "no reply"
    )
    shares = {}
    for key, flag in (("honest_kept", "0"), ("malicious_kept", "1")):
        judged = tally[flag, "1"] + tally[flag, "0"]
        shares[key] = tally[flag, "1"] / judged if judged else None
    return shares
