"""Turns each finished round into the run's records, its published model and its checkpoint."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from clients.tables.mismatches import Mismatch
from clients.tasks.metrics import Metrics
from edge.round import RoundResult
from fl_app.experiment.evaluation import Evaluator
from fl_app.experiment.hierarchy import Hierarchy
from fl_app.experiment.link_time import simulated_seconds
from fl_app.experiment.model_parts import ModelParts
from fl_app.runs.decisions import Decision, drop_of
from fl_app.runs.folder import Checkpoint, RunFolder, read_tensors, write_tensors
from fl_app.runs.progress import Observer
from fl_app.runs.summary import best_of, note_progress
from strategies.arrays import Vector, Weights
from strategies.codes import Code


def model_notes(model_parts: ModelParts, number: int, bias: list[float]) -> dict[str, Any]:
    """What a model's file says besides its arrays."""
    task = model_parts.task
    return {
        "round": number,
        "task": task.model_dump(exclude={"classes", "spec"}),
        "classes": list(task.classes),
        "shape": task.spec.shape,
        "inputs": task.spec.model_dump(),
        "bias": bias,
        "base": model_parts.digest,
    }


def with_base(
    model_parts: ModelParts, model: Weights, notes: dict[str, Any]
) -> tuple[Weights, dict[str, Any]]:
    """Add the frozen arrays to a final model, unless anyone can fetch them again by name."""
    if not model_parts.digest or model_parts.is_published:
        return model, notes
    return model_parts.frozen_arrays() | model, notes | {"base": ""}


@dataclass
class Recorder:
    folder: RunFolder
    evaluator: Evaluator
    hierarchy: Hierarchy
    model_parts: ModelParts
    knows_attackers: bool = True
    observer: Observer | None = None
    mismatches: Mapping[int, Sequence[Mismatch]] = field(default_factory=dict)
    """By client, how its table is unlike the others."""

    @cached_property
    def published_notes(self) -> dict[str, Any]:
        """The published model's notes. A run that resumes after its last round reads them."""
        return read_tensors(self.folder.model_file, arrays=False)[1]

    @property
    def _metrics(self) -> Metrics:
        return self.model_parts.task.metrics

    @cached_property
    def _best_validation(self) -> float:
        return best_of(self.folder).get(self._metrics.validation) or -math.inf

    def account(self, result: RoundResult, model: Weights) -> tuple[dict[str, Any], list[Decision]]:
        """The round's figures, and the decisions of both tiers."""
        edges = self.hierarchy.edges
        reports = result.reports if edges else {}
        members = list(map(set, edges))
        decisions = [
            Decision("edge", edge, client, verdict)
            for edge, report in reports.items()
            for client, verdict in report.verdicts
            if client in members[edge]  # an edge speaks for its own clients only
        ]
        for node, verdict in result.verdicts.items():
            edge, client = (node, None) if edges else (None, node)
            decisions.append(Decision("server", edge, client, verdict))
        decisions = list(map(self._explained, decisions))
        clients = [row.verdict for row in decisions if row.client is not None]
        below = list(reports.values())
        model_bytes = sum(values.nbytes for values in model.values())
        facts: dict[str, Any] = {
            "updated": result.model is not None,
            "usable_replies": sum(report.usable for report in below) if below else result.usable,
            "clients": len(clients),
            "dropped": sum(verdict.kept is False for verdict in clients),
            "bytes_server_down": result.bytes_down,
            "bytes_server_up": result.bytes_up,
            "bytes_edge_down": sum(report.bytes_down for report in below),
            "bytes_edge_up": sum(report.bytes_up for report in below),
            "simulated_seconds": simulated_seconds(
                self.folder.config.network, result, model_bytes, has_edges=bool(edges)
            ),
        }
        if result.model is None:
            # The clients' reasons say more than the edges', which only abstained.
            verdicts = clients if any(v.reason for v in clients) else result.verdicts.values()
            reasons = Counter(verdict.reason for verdict in verdicts if verdict.reason)
            why = reasons.most_common(1)[0][0] if reasons else "the strategy returned no model"
            facts["note"] = f"No usable reply, so the model stays as it was ({why})"
        return facts, decisions

    def _explained(self, row: Decision) -> Decision:
        """A filter takes other spellings or units for wrong labels. Name them instead, if known."""
        if row.verdict.kept is not False or row.verdict.score is None:
            return row
        senders = self.hierarchy.edges[row.edge or 0] if row.client is None else [row.client]
        found = [each for client in senders for each in self.mismatches.get(client, ())]
        if not (causes := dict.fromkeys(str(each) for each in found if each.code != "empty")):
            return row
        code = Code.UNLIKE_DATA
        reason = code.reason(causes="; ".join(causes))
        return replace(row, verdict=replace(row.verdict, code=code.value, reason=reason))

    def record(
        self,
        checkpoint: Checkpoint,
        facts: dict[str, Any],
        metrics: dict[str, float],
        decisions: list[Decision],
    ) -> None:
        config, number = self.folder.config, checkpoint.round
        figures: dict[str, Any] = self._metrics.unmeasured()
        # The last five rounds are always measured, since the summary gives their mean.
        if number > config.rounds - 5 or number % config.evaluate_every == 0:
            figures, bias = self.evaluator.measure(checkpoint.published, number == config.rounds)
            if facts.get("published_round") == 0:  # the reserve was trained on those examples
                figures |= {key: None for key in figures if key.startswith("validation_")}
            # The model goes first: a crash in between repeats the round, which gives the same.
            self._publish(checkpoint, bias, figures[self._metrics.validation])
        record = {"round": number} | figures | facts
        # A client's metric gets a prefix if one of our own fields has its name.
        ours = {*record, *self._metrics.summarised, *self._metrics.rounds_only}
        ours |= {"backdoor_success", "note"}
        record["train_loss"] = None
        for name, value in metrics.items():
            record[f"client_{name}" if name in ours else name] = value
        self.folder.commit(checkpoint, record, [self._row(number, row) for row in decisions])
        note_progress(self.folder, record)
        if config.tensorboard:
            self._log_to_tensorboard(record)
        if self.observer:
            self.observer.show_round(self.folder, record, self._dropped_names(decisions))

    def _dropped_names(self, decisions: list[Decision]) -> list[str]:
        names = []
        for row in decisions:
            if row.verdict.kept is False and row.client in self.hierarchy.names:
                name = self.hierarchy.names[row.client]
                is_silent = row.verdict.code == Code.NO_REPLY
                names.append(f"{name}: {row.verdict.reason}" if is_silent else name)
        return list(dict.fromkeys(names))

    def _publish(self, checkpoint: Checkpoint, bias: Vector, validation: float | None) -> None:
        model, model_parts = checkpoint.published, self.model_parts
        notes = model_notes(model_parts, checkpoint.round, bias.tolist()) | {
            "parameters": sum(model[k].size for k in self.evaluator.runtime.parameters(model)),
            self._metrics.validation: validation,
        }
        if validation is not None and validation > self._best_validation:
            write_tensors(self.folder.best_file, model, notes)
            self._best_validation = validation
        elif checkpoint.stand_in and self._best_validation == -math.inf:
            write_tensors(self.folder.best_file, model, notes)  # the reserve is all there is yet
        if checkpoint.round == self.folder.config.rounds:
            model, notes = with_base(model_parts, model, notes)
        write_tensors(self.folder.model_file, model, notes)
        self.published_notes = notes

    def _row(self, number: int, row: Decision) -> list[Any]:
        verdict, hierarchy = row.verdict, self.hierarchy
        is_edge, drop = row.client is None, drop_of(verdict)
        malicious = (
            row.edge in hierarchy.compromised if is_edge else row.client in hierarchy.attackers
        )
        return [
            *(number, row.tier, row.edge, row.client, verdict.score, verdict.threshold),
            None if verdict.kept is None else int(verdict.kept),
            verdict.weight,
            drop.reason,
            int(malicious) if self.knows_attackers else None,
            hierarchy.name(row.edge, row.client),
            drop.code,
        ]

    def _log_to_tensorboard(self, record: dict[str, Any]) -> None:
        from tensorboard.summary import Writer

        writer = Writer(str(self.folder.path / "tensorboard"))
        for name, value in record.items():
            if isinstance(value, int | float) and name != "round":
                writer.add_scalar(name, float(value), step=record["round"])
        writer.close()
