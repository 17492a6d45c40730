"""The global server of a deployment: one run, from its sites' joining to their dismissal."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from rich.console import Console

from clients.data.examples import DataSet
from clients.data.splits import Splits
from clients.tables.suspects import suspect_columns
from edge.messages import Envelope
from edge.round import RoundResult
from fl_app.config.names import task_kind
from fl_app.config.schema import Config
from fl_app.deploy.handover import Handover
from fl_app.deploy.hosting import Host
from fl_app.deploy.local_data import LocalData
from fl_app.deploy.members import Members
from fl_app.deploy.setup import read_experiment, setup_of
from fl_app.deploy.status import Status
from fl_app.deploy.stored_run import (
    continued_encoding,
    note_validation_data,
    refuse_changed_data,
    run_folder,
)
from fl_app.errors import InputError, RunError, explanation
from fl_app.experiment import overview
from fl_app.experiment.evaluation import Evaluator
from fl_app.experiment.hierarchy import Hierarchy, build_hierarchy
from fl_app.experiment.manifest import update_clients, write_manifest
from fl_app.experiment.runtime import Runtime, use_threads
from fl_app.experiment.sources import forget_data
from fl_app.experiment.threads import thread_count
from fl_app.report.page import write_report
from fl_app.runs.decisions import Decision, drop_of, drop_reasons_of, drops_in_round
from fl_app.runs.files import read_json, write_atomically
from fl_app.runs.folder import RunFolder, lock
from fl_app.runs.overview import Overview
from fl_app.runs.progress import LOCAL_TESTS, round_line
from fl_app.runs.summary import conclude
from fl_app.tiers.global_server import run_rounds
from fl_app.tiers.recorder import Recorder
from fl_app.tiers.tier import Tier
from strategies.arrays import Weights
from strategies.codes import Code
from strategies.plugins import forget_modules

log = logging.getLogger("hedgerow")


def serve_runs(
    host: Host, status: Status, chores: list[Callable[[], None]], console: Console, stays: bool
) -> None:
    """Run the bundle's experiment. A server that `stays` runs it again whenever it is saved."""
    members = Members(host, status)

    def list_members() -> None:
        status.members = members.statuses()

    chores.append(list_members)
    while True:
        served = _saved_at(host)
        members = Members(host, status)
        handover = None
        try:
            handover = _serve_run(members, stays)
            _report(handover.folder, console)
        except (InputError, RunError) as error:
            status.state = f"failed: {error}"
            if not stays:
                raise
            log.info("Error: %s", error)
        if not stays:
            return
        _wait_for_next_experiment(host, served, handover, console)


def _wait_for_next_experiment(
    host: Host, served: int, handover: Handover | None, console: Console
) -> None:
    """Meanwhile, hand the last run's result to the clients that come back for it."""
    log.info("Waiting until %s is saved again", host.bundle.experiment)
    seen = served
    while True:
        saved = _saved_at(host)
        # A new file must stay the same for a second, since it may be half copied.
        if saved != served and saved == seen:
            return
        seen = saved
        try:
            if handover and handover.serve_latecomers():
                _report(handover.folder, console)
        except (InputError, OSError) as error:  # as when the run's folder has been moved away
            log.info("The result can no longer be handed out: %s", error)
            handover = None
        time.sleep(1)


def _saved_at(host: Host) -> int:
    file = host.bundle.experiment
    return file.stat().st_mtime_ns if file.exists() else 0


def _report(folder: RunFolder, console: Console) -> None:
    write_report([folder], folder.path / "report.html", console)


def _serve_run(members: Members, stays: bool) -> Handover:
    host = members.host
    forget_data()
    forget_modules(host.bundle.plug_ins)
    data = LocalData(host.bundle, host.participant, read_experiment(host.bundle, host.participant))
    source, spec, splits = data.of_server(continued_encoding(data))
    folder = run_folder(data)
    refuse_changed_data(folder, data, source, spec)
    task = task_kind(data.config).of(source, spec)
    config = _settings_for(folder, data.config)
    runtime = Runtime(config, task, splits.scoring, is_real=data.is_real)
    _describe_run(runtime, folder, members)
    handover = Handover(folder, runtime, members)
    if folder.summary()["status"] == "completed" and config.rounds == folder.config.rounds:
        log.info("The run in %s is complete already", folder.path)
        handover.wait_for_sites()
    else:
        _finish_run(data, runtime, source, splits, folder, members)
        handover.note_latecomers()
    handover.dismiss_all(stays)
    log.info("The run is done")
    return handover


def _settings_for(folder: RunFolder, experiment: Config) -> Config:
    """The experiment, but with the topology and the training that the stored run began with."""
    stored = folder.config.lasting(experiment.rounds)
    return experiment.model_copy(update={"topology": stored.topology, "training": stored.training})


def _describe_run(runtime: Runtime, folder: RunFolder, members: Members) -> None:
    """Give `members` all that it tells the sites about this run."""
    config = runtime.config
    if folder.id_file.exists():
        run_id = folder.id_file.read_text()
    else:
        run_id = uuid4().hex
        write_atomically(folder.id_file, run_id)
    members.spec = runtime.task.spec
    members.config, members.attackers = config, build_hierarchy(config, [], 0).attackers
    setup = setup_of(runtime, not members.host.participant.paths, members.attackers)
    members.header = Envelope(run=run_id, setup=setup.model_dump_json().encode())
    members.status.round, members.status.rounds = folder.completed_rounds(), config.rounds
    members.drop_reasons.update(drop_reasons_of(folder.decisions()))


def _finish_run(
    data: LocalData,
    runtime: Runtime,
    source: DataSet,
    splits: Splits,
    folder: RunFolder,
    members: Members,
) -> None:
    """Bring the folder's run to its end. No stored round changes before the sites join."""
    config, hierarchy, done = runtime.config, members.hierarchy, folder.completed_rounds()
    use_threads(thread_count(config, runtime.stack_size))
    shown = _overview(runtime, source, splits, hierarchy)
    log.info("%s", "\n".join(shown.lines()))
    earlier = read_json(folder.federation_file)["clients"] if done else []
    clients = [{k: v for k, v in client.items() if k in ("name", "examples")} for client in earlier]
    recorder = _Recorder(
        folder,
        Evaluator(runtime, splits),
        hierarchy,
        runtime.model_parts,
        knows_attackers=config.attack is not None,
        observer=_RoundLogger(),
        mismatches=members.mismatches,
        members=members,
    )
    with lock(folder.path):
        # A run that has rounds already is not marked as failed if its sites cannot join.
        with nullcontext() if done else _recording_failure(folder):
            members.join(done)
            shown.remarks.extend(members.mismatch_remarks())
            write_manifest(
                folder, source, splits, hierarchy, clients, shown, runtime.model_parts.digest
            )
        with _recording_failure(folder):
            note_validation_data(folder, data, runtime.task.spec)
            if config.rounds != folder.config.rounds:
                folder.extend(folder.config.lasting(config.rounds))
            run_rounds(
                Tier(runtime, hierarchy, None, members.host.remote.quorum), recorder, members
            )


def _overview(runtime: Runtime, source: DataSet, splits: Splits, hierarchy: Hierarchy) -> Overview:
    config = runtime.config
    facts = runtime.task.facts(config.data.name)
    if runtime.task.has_data:
        facts["Examples"] = overview.held_out_counts(splits)
    facts |= overview.federation_facts(config, hierarchy)
    remarks = [*source.remarks, *suspect_columns(source.parts[0] if source.parts else source.train)]
    return Overview(facts=facts, remarks=[*remarks, *overview.setting_remarks(config)])


@contextmanager
def _recording_failure(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if folder.summary()["status"] != "completed":
            conclude(folder, "interrupted")
        raise
    except Exception as error:
        conclude(folder, "failed", explanation(error))
        raise


@dataclass
class _Recorder(Recorder):
    """Follows the members as they come and go, and keeps what each is to be told."""

    members: Members = field(kw_only=True)

    def account(self, result: RoundResult, model: Weights) -> tuple[dict[str, Any], list[Decision]]:
        members = self.members
        if (hierarchy := members.reported_hierarchy) != self.hierarchy:
            self.hierarchy = hierarchy
            update_clients(self.folder, hierarchy, {})
        facts, decisions = super().account(result, model)
        number = members.status.round
        for client, drop in drops_in_round(decisions).items():
            members.drop_reasons[client][number] = drop
        if hierarchy.edges:
            for edge, verdict in result.verdicts.items():
                is_dropped = verdict.kept is False and verdict.code != Code.NO_REPLY
                members.edge_drop_reasons[edge] = {number: drop_of(verdict) if is_dropped else None}
        return facts, decisions


class _RoundLogger:
    def show_round(self, folder: RunFolder, record: dict[str, Any], dropped: list[str]) -> None:
        log.info("%s  %s", round_line(record, folder.config, dropped), record.get("note", ""))

    def show_local_tests(self) -> None:
        log.info(LOCAL_TESTS)
