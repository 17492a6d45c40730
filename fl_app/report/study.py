"""Runs gathered into a comparison: one cell for each condition and method, over its seeds."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from clients.data import DATA_SETS, medical
from edge.messages import DropReasons
from fl_app.config.names import task_kind
from fl_app.errors import InputError
from fl_app.report.labels import compared_settings, label
from fl_app.runs.clients_table import client_rows
from fl_app.runs.decisions import drop_reasons_of
from fl_app.runs.files import read_json
from fl_app.runs.folder import DECISION_COLUMNS, SWEEP_FILE, RunFolder
from fl_app.runs.summary import current_summary

REFERENCES = ("oracle", "validation-only")
COSTS = ("server_megabytes", "edge_megabytes", "simulated_seconds")
_MOST_METRICS = 6


class Run:
    """One run's folder, read as tables."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.path = folder, folder.path
        self.config, self.summary = folder.config, current_summary(folder)
        self.metrics = task_kind(self.config).metrics

    def __fspath__(self) -> str:
        """So that a run may stand wherever its folder may."""
        return str(self.path)

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """One row a round, as in rounds.jsonl."""
        return pd.DataFrame(self.folder.rounds())

    @cached_property
    def decisions(self) -> pd.DataFrame:
        """One row a reply, as in decisions.csv."""
        records = io.BytesIO(self.folder.committed(self.folder.decisions_file))
        whole = dict.fromkeys(("edge", "client", "kept", "malicious"), "Int64")
        columns = [name for name in DECISION_COLUMNS if name not in ("name", "code")]
        rows = pd.read_csv(records, dtype=whole | {"reason": "string"}, usecols=columns)
        # The file's names are not read: it escapes some for spreadsheets, and format 1 had none.
        edges = self.manifest.get("edges")
        edge_names = rows["edge"].map(
            lambda n: edges[int(n)] if edges else f"edge {n:.0f}", "ignore"
        )
        names = rows["client"].map(self.clients["name"]).astype("string")
        # The folder supplies the codes that earlier releases did not store.
        codes = pd.array([row["code"] or None for row in self.folder.decisions()], "string")
        return rows.assign(name=names.fillna(edge_names.astype("string")), code=codes)

    @cached_property
    def drop_reasons(self) -> dict[int, DropReasons]:
        return drop_reasons_of(self.folder.decisions())

    @cached_property
    def clients(self) -> pd.DataFrame:
        """One row a client, as in clients.csv."""
        table = pd.DataFrame(client_rows(self.manifest, self.drop_reasons, self.metrics))
        table = table.set_axis(table["client"].tolist())
        kinds = {"examples": "Int64", "edge": "string" if self.manifest.get("edges") else "Int64"}
        return table.astype(kinds | dict.fromkeys(self.metrics.local, "float64"))

    @cached_property
    def costs(self) -> pd.DataFrame:
        """Running totals, a row a round."""
        rounds = self.rounds
        each = {
            f"{tier}_megabytes": (rounds[f"bytes_{tier}_down"] + rounds[f"bytes_{tier}_up"]) / 1e6
            for tier in ("server", "edge")
        }
        seconds = rounds.reindex(columns=["simulated_seconds"])["simulated_seconds"]
        return pd.DataFrame(each | {"simulated_seconds": seconds}).cumsum(skipna=False)

    @property
    def data_name(self) -> str:
        config = self.config
        return config.data.name or getattr(config.client, "name", "")

    @property
    def is_real(self) -> bool:
        """Whether the data is the user's own, so that nobody knows which clients are honest."""
        return not (self.data_name in DATA_SETS or self.data_name in medical.catalogue())

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return read_json(self.folder.federation_file)


@dataclass(frozen=True)
class Difference:
    """The mean of per-seed differences, and half its 95% t interval where seeds allow one."""

    mean: float
    margin: float | None
    seeds: int


@dataclass(frozen=True, eq=False)
class Cell:
    condition: str
    method: str
    runs: dict[int, Run] = field(default_factory=dict)

    @property
    def first(self) -> Run:
        return next(iter(self.runs.values()))

    @property
    def is_reference(self) -> bool:
        config = self.first.config
        return (config.edge or config.server).name in REFERENCES

    def takes(self, run: Run) -> bool:
        """Whether this run is another seed of the cell's experiment."""
        return not self.runs or (
            run.config.seed not in self.runs
            and compared_settings(run.config) == compared_settings(self.first.config)
        )

    def values(self, key: str) -> pd.Series:
        found = {seed: run.summary.get(key) for seed, run in self.runs.items()}
        return pd.Series(found, dtype=float).dropna()

    def mean(self, key: str) -> float:
        return float(self.values(key).mean())

    def scores(self) -> pd.Series:
        """For each seed, the mean of the task's main metric over the last five rounds."""
        return self.values(f"{self.first.metrics.main.key}_last5")

    def score(self) -> float:
        return float(self.scores().mean())

    def minus(self, other: "Cell") -> Difference | None:
        gaps = (self.scores() - other.scores()).dropna()
        if other is self or gaps.empty:
            return None
        from scipy.special import stdtrit  # the quantiles of t, with a quicker import than stats

        margin = stdtrit(len(gaps) - 1, 0.975) * gaps.sem() if len(gaps) > 1 else None
        return Difference(float(gaps.mean()), margin, len(gaps))


class Study:
    def __init__(self, folders: Sequence[RunFolder]) -> None:
        everything = [Run(folder) for folder in {f.path.resolve(): f for f in folders}.values()]
        completed = [run for run in everything if run.summary["status"] == "completed"]
        self.runs = completed or [run for run in everything if run.summary["rounds"]]
        if not self.runs:
            raise InputError("there is nothing to report: no run has recorded a round")
        self.metrics = self.runs[0].metrics
        self.unfinished = [run for run in everything if run not in completed]
        cells: dict[tuple[str, str], Cell] = {}
        self.has_twins = False
        self.is_real = any(run.is_real for run in self.runs)
        self.labels = label([run.config for run in self.runs], self.is_real)
        for run, names in zip(self.runs, self.labels.names, strict=True):
            for repeat in count(1):
                key = names if repeat == 1 else (names[0], f"{names[1]} #{repeat}")
                if (cell := cells.setdefault(key, Cell(*key))).takes(run):
                    cell.runs[run.config.seed] = run
                    self.has_twins |= repeat > 1
                    break
        self.conditions = list(dict.fromkeys(condition for condition, _ in cells))
        self.methods = list(dict.fromkeys(method for _, method in cells))
        self.cells = sorted(
            cells.values(),
            key=lambda cell: (
                self.conditions.index(cell.condition),
                self.methods.index(cell.method),
            ),
        )

    def under(self, condition: str) -> list[Cell]:
        return [cell for cell in self.cells if cell.condition == condition]

    def baseline(self, cell: Cell) -> Cell:
        """The condition's first method or, with only one method, the first condition."""
        return self.under(cell.condition)[0] if len(self.methods) > 1 else self.cells[0]

    @cached_property
    def headline(self) -> Cell:
        """The cell that the report leads with.

        Among those with the most seeds, it is the best method in the baseline's worst condition.
        With only one method, it is the worst condition.
        """
        rivals = [cell for cell in self.cells if self.baseline(cell) is not cell]
        if not rivals:
            return self.cells[0]
        if len(self.methods) == 1:
            return min(rivals, key=Cell.score)
        return min(
            rivals,
            key=lambda cell: (
                cell.is_reference,
                -len(cell.runs),
                self.baseline(cell).score(),
                -cell.score(),
            ),
        )

    @cached_property
    def winners(self) -> list[Cell]:
        """In each condition, the method that is ahead of all others. References do not compete."""
        found = []
        for cells in map(self.under, self.conditions):
            rivals = [cell for cell in cells if not (cell.is_reference or np.isnan(cell.score()))]
            rivals.sort(key=Cell.score, reverse=True)
            if len(rivals) > 1 and round(rivals[0].score(), 3) > round(rivals[1].score(), 3):
                found.append(rivals[0])
        return found

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row a cell. Shares are fractions."""
        return pd.DataFrame([self._row(cell) for cell in self.cells]).dropna(axis=1, how="all")

    @cached_property
    def client_metrics(self) -> list[str]:
        """What clients report, which stands in for the main metric if no run has a test set."""
        if any(run.summary[self.metrics.main.key] is not None for run in self.runs):
            return []
        names = dict.fromkeys(
            name for run in self.runs for name in run.rounds.dropna(axis=1, how="all")
        )
        return [name for name in names if name.startswith(("train_", "eval_"))][:_MOST_METRICS]

    def _row(self, cell: Cell) -> dict[str, Any]:
        difference = cell.minus(self.baseline(cell))
        metrics = self.metrics
        means = (
            "instability",
            *(metric.key for metric in (*metrics.others, metrics.baseline)),
            *("honest_kept", "malicious_kept", "backdoor_success"),
        )
        row = {
            "condition": cell.condition,
            "method": cell.method,
            "seeds": len(cell.runs),
            metrics.main.key: cell.score(),
            "spread": cell.scores().std(),
            "difference": difference.mean if difference else np.nan,
            "margin": difference.margin if difference and difference.margin is not None else np.nan,
            metrics.validation: cell.mean(f"{metrics.validation}_last5"),
            **{key: cell.mean(key) for key in means},
            "paper_accuracy": cell.first.config.paper_accuracy,
        }
        row |= pd.DataFrame([run.costs.iloc[-1] for run in cell.runs.values()]).mean().to_dict()
        for name in self.client_metrics:
            row[name] = pd.Series(
                [r.folder.rounds()[-1].get(name) for r in cell.runs.values()], dtype=float
            ).mean()
        if len({str(run.config.model) for run in self.runs}) > 1:
            row["parameters"] = cell.first.summary.get("parameters")
        return row


def find_runs(paths: Sequence[Path]) -> list[RunFolder]:
    """The runs in these folders, each of which is a run's or a sweep's."""
    folders = []
    for path in paths:
        if (manifest := path.expanduser() / SWEEP_FILE).exists():
            members = [RunFolder(manifest.parent / name) for name in read_json(manifest)["runs"]]
            folders += [RunFolder.open(run.path) for run in members if run.config_file.exists()]
        else:
            folders.append(RunFolder.open(path))
    return folders
