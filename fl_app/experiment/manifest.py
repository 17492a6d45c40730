"""What a run's folder keeps about the federation itself: who held what, and who attacked."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clients.data.examples import DataSet
from clients.data.splits import Splits
from fl_app.config.names import task_kind
from fl_app.experiment.data import Federation
from fl_app.experiment.hierarchy import Hierarchy
from fl_app.runs.code import keep_model_code
from fl_app.runs.files import csv_text, read_json, write_atomically, write_json
from fl_app.runs.folder import RunFolder
from fl_app.runs.identity import code_of, settings_of
from fl_app.runs.overview import Overview
from fl_app.runs.resuming import refuse_other_base, refuse_other_data, refuse_other_experiment
from strategies.updates import MAX_EXAMPLES

_COUNTS = ("examples", "local_test")

Flags = Sequence[NDArray[np.bool_]]
"""For each client, which of its images the screen set aside."""


def write_manifest(
    folder: RunFolder,
    source: DataSet,
    splits: Splits,
    hierarchy: Hierarchy,
    clients: Sequence[dict[str, Any]],
    overview: Overview,
    base: str,
    outliers: DataSet | None = None,
) -> None:
    refuse_other_experiment(folder)
    refuse_other_data(folder, source, outliers)
    refuse_other_base(folder, base)
    kind, labels = task_kind(folder.config), splits.test.labels
    manifest = {
        "overview": overview.facts,
        "remarks": overview.remarks,
        "classes": list(source.classes),
        "shape": splits.test.shape,
        kind.metrics.baseline.key: kind.baseline_score(labels) if len(labels) else None,
        "checksums": [each.checksum for each in (source, outliers) if each],
        "columns": list(source.train.stored.dtype.names or ()),
        "base": base,
        "settings": settings_of(folder.config),
        "code": code_of(folder.config),
        "clients": clients,
    }
    write_json(folder.federation_file, _with_hierarchy(manifest, hierarchy))
    keep_model_code(folder, folder.config)


def update_clients(
    folder: RunFolder, hierarchy: Hierarchy, figures: Mapping[int, Mapping[str, float]]
) -> None:
    """Note who is where, and what each client has told of the published model."""
    manifest = _with_hierarchy(read_json(folder.federation_file), hierarchy)
    metrics = task_kind(folder.config).metrics
    for client, facts in enumerate(manifest["clients"]):
        # A client may report anything, so only possible values are kept.
        for key, value in figures.get(client, {}).items():
            if key in metrics.local and metrics.main.is_possible(value):
                facts[key] = value
            elif key in _COUNTS and 0 <= value <= MAX_EXAMPLES:
                facts[key] = int(value)
    write_json(folder.federation_file, manifest)


def _with_hierarchy(manifest: dict[str, Any], hierarchy: Hierarchy) -> dict[str, Any]:
    """The manifest with each client's present edge, name and role."""
    edge_of = {client: edge for edge, members in enumerate(hierarchy.edges) for client in members}
    clients = [dict(facts) for facts in manifest["clients"]]
    clients += [{} for _ in range(len(clients), hierarchy.clients)]
    for client, facts in enumerate(clients):
        facts |= {"edge": edge_of.get(client), "malicious": client in hierarchy.attackers}
        if client in hierarchy.names:
            facts["name"] = hierarchy.names[client]
        elif hierarchy.names and client not in edge_of:
            facts["revoked"] = True
    return manifest | {"edges": hierarchy.edge_names, "clients": clients}


def client_facts(federation: Federation, set_aside: Flags | None) -> list[dict[str, Any]]:
    if not any(federation.shares):  # a ClientApp keeps its data to itself
        return [{}] * len(federation.shares)
    clients = []
    for client, (share, rows) in enumerate(zip(federation.shares, federation.rows, strict=True)):
        facts = federation.task.client_facts(share.labels[: len(rows)])
        facts["outliers"] = len(share) - len(rows)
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
                (client, image, label, int(row is None), federation.hierarchy.name(None, client))
            )
    write_atomically(folder.path / "set_aside.csv", csv_text(lines))
