"""What a run's folder keeps about the federation itself: who held what, and who attacked."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clients.data.examples import DataSet
from clients.data.names import folded, listed
from clients.data.splits import Splits
from clients.tables.spec import TableSpec
from fl_app.config.schema import Config
from fl_app.errors import InputError, blaming
from fl_app.experiment.data import Federation
from fl_app.experiment.overview import Overview
from fl_app.experiment.topology import Layout
from fl_app.runs.clients_table import ACCURACIES
from fl_app.runs.code import keep_model_code
from fl_app.runs.files import csv_text, read_json, write_atomically, write_json
from fl_app.runs.folder import RunFolder, read_tensors
from fl_app.runs.identity import changed_code, code_of, settings_of
from fl_app.runs.migration import first_checksum, table_encoding
from strategies.updates import MAX_EXAMPLES

_COUNTS = ("examples", "local_test")

Flags = Sequence[NDArray[np.bool_]]
"""For each client, which of its images the screen set aside."""


def write_manifest(
    folder: RunFolder,
    source: DataSet,
    splits: Splits,
    layout: Layout,
    clients: Sequence[dict[str, Any]],
    overview: Overview,
    base: str,
    outliers: DataSet | None = None,
) -> None:
    refuse_other_experiment(folder)
    refuse_other_data(folder, source, outliers)
    if _begun_with(folder).get("base", base) != base:
        raise InputError(f"the model's frozen weights have changed since {folder.path} began")
    labels = splits.test.labels
    manifest = {
        "overview": overview.facts,
        "remarks": overview.remarks,
        "classes": list(source.classes),
        "shape": splits.test.shape,
        "majority_accuracy": float(np.bincount(labels).max() / len(labels))
        if len(labels)
        else None,
        "checksums": [each.checksum for each in (source, outliers) if each],
        "columns": list(source.train.stored.dtype.names or ()),
        "base": base,
        "settings": settings_of(folder.config),
        "code": code_of(folder.config),
        "clients": clients,
    }
    write_json(folder.federation_file, _seated(manifest, layout))
    keep_model_code(folder, folder.config)


def update_clients(
    folder: RunFolder, layout: Layout, figures: Mapping[int, Mapping[str, float]]
) -> None:
    """Note who is where, and what each client has told of the published model."""
    manifest = _seated(read_json(folder.federation_file), layout)
    for client, facts in enumerate(manifest["clients"]):
        told = figures.get(client, {})
        facts |= {key: told[key] for key in ACCURACIES if 0 <= told.get(key, -1) <= 1}
        facts |= {key: int(told[key]) for key in _COUNTS if 0 <= told.get(key, -1) <= MAX_EXAMPLES}
    write_json(folder.federation_file, manifest)


def _seated(manifest: dict[str, Any], layout: Layout) -> dict[str, Any]:
    edge_of = {client: edge for edge, members in enumerate(layout.edges) for client in members}
    known, clients = dict(enumerate(manifest["clients"])), []
    for client in range(max(layout.clients, len(known))):
        seat = {"edge": edge_of.get(client), "malicious": client in layout.attackers}
        name = {"name": layout.names[client]} if client in layout.names else {}
        is_revoked = bool(layout.names) and not name and client not in edge_of
        clients.append(
            known.get(client, {}) | seat | name | ({"revoked": True} if is_revoked else {})
        )
    return manifest | {"edges": layout.edge_names, "clients": clients}


def edited_settings(folder: RunFolder) -> list[str]:
    """Where config.yaml no longer says what the recorded rounds ran under."""
    before, now = _begun_with(folder).get("settings", {}), settings_of(folder.config)
    defaults = settings_of(Config())  # for those that Hedgerow did not have then
    return [
        f"{key} was {value} and is {now.get(key)}"
        for key, value in ({k: defaults.get(k) for k in now} | before if before else {}).items()
        if now.get(key) != value
    ]


def refuse_other_experiment(folder: RunFolder) -> None:
    if edits := edited_settings(folder):
        raise InputError(
            f"{folder.config_file} has changed since the run began: {listed(edits, 3)}. "
            "Undo that, or start a new run"
        )
    with blaming():
        edited = changed_code(_begun_with(folder).get("code", {}), folder.config)
    if edited:
        raise InputError(
            f"the code that {edited[0]} names has changed since {folder.path} began. "
            "Undo that, or start a new run"
        )


def refuse_other_data(folder: RunFolder, source: DataSet, outliers: DataSet | None) -> None:
    if not (before := _begun_with(folder)):
        return
    if "checksums" in before:
        is_same = before["checksums"] == [each.checksum for each in (source, outliers) if each]
    else:
        is_same = before["data_checksum"] == first_checksum(source, tuple(before["shape"]))
    # The checksum holds the cells in the file's order, and not which column each belongs to.
    columns = list(source.train.stored.dtype.names or ())
    is_same &= list(map(folded, before.get("columns", columns))) == list(map(folded, columns))
    if not is_same or before["classes"] != list(source.classes):
        raise InputError(f"the data has changed since {folder.path} began. Start a new run")


def stored_encoding(folder: RunFolder) -> TableSpec | None:
    """That of a run which release 0.2.0 began. A later one is fitted again, to the same result."""
    if not (folder.completed_rounds() and folder.model_file.exists()):
        return None
    encoding = table_encoding(read_tensors(folder.model_file, arrays=False)[1])
    return encoding if encoding and encoding.reading.is_format_2 else None


def _begun_with(folder: RunFolder) -> dict[str, Any]:
    return read_json(folder.federation_file) if folder.completed_rounds() else {}


def client_facts(federation: Federation, set_aside: Flags | None) -> list[dict[str, Any]]:
    if not any(federation.shares):  # a ClientApp keeps its data to itself
        return [{}] * len(federation.shares)
    clients = []
    for client, (share, rows) in enumerate(zip(federation.shares, federation.rows, strict=True)):
        counts = np.bincount(share.labels[: len(rows)], minlength=len(federation.source.classes))
        facts: dict[str, Any] = {"classes": counts.tolist(), "outliers": len(share) - len(rows)}
        if set_aside:
            facts["clean_set_aside"] = int(set_aside[client][: len(rows)].sum())
            facts["outliers_set_aside"] = int(set_aside[client][len(rows) :].sum())
        clients.append(facts)
    return clients


def write_set_aside(folder: RunFolder, federation: Federation, set_aside: Flags) -> None:
    source = federation.source
    lines: list[Sequence[Any]] = [("client", "image", "label", "injected", "name")]
    for client, (flags, rows) in enumerate(zip(set_aside, federation.rows, strict=True)):
        for position in np.flatnonzero(flags).tolist():
            row = rows[position] if position < len(rows) else None
            image = source.files[row] if source.files and row is not None else row
            label = source.classes[federation.shares[client].labels[position]]
            lines.append(
                (client, image, label, int(row is None), federation.layout.name(None, client))
            )
    write_atomically(folder.path / "set_aside.csv", csv_text(lines))
