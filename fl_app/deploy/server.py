"""The global server of a deployment: one run, from its sites' joining to their dismissal."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from rich.console import Console

from clients.data.names import listed
from clients.data.specs import Task
from edge.messages import Envelope
from edge.round import NO_REPLY, RoundResult
from fl_app.deploy.hosting import STOP_SECONDS, Host
from fl_app.deploy.local_data import LocalData
from fl_app.deploy.members import Members
from fl_app.deploy.setup import read_experiment, setup_of
from fl_app.deploy.status import Status
from fl_app.errors import InputError, RunError, explanation
from fl_app.experiment import overview
from fl_app.experiment.evaluation import Evaluator
from fl_app.experiment.runtime import Runtime, use_threads
from fl_app.experiment.sources import forget_data
from fl_app.experiment.topology import lay_out
from fl_app.interface.progress import LOCAL_TESTS, round_line
from fl_app.launch.resources import thread_count
from fl_app.report.page import write_report
from fl_app.runs.clients_table import fates_of
from fl_app.runs.files import read_json, write_atomically
from fl_app.runs.folder import DECISION_COLUMNS, RunFolder, lock
from fl_app.runs.identity import code_of, settings_of
from fl_app.runs.manifest import update_clients, write_manifest
from fl_app.runs.recorder import Decision, Recorder
from fl_app.runs.summary import conclude
from fl_app.tiers.global_server import run_rounds
from fl_app.tiers.tier import Tier
from strategies.arrays import Weights
from strategies.plugins import forget_modules

log = logging.getLogger("hedgerow")

_MAY_DIFFER = ("topology.clients", "topology.edges", "data.name", "data.range", "data.subfolders")


def serve_runs(
    host: Host, status: Status, chores: list[Callable[[], None]], console: Console, stays: bool
) -> None:
    """The bundle's experiment and, if it `stays`, each that follows when that file changes."""
    members = Members(host, status)
    chores.append(lambda: setattr(status, "members", members.statuses()))
    while True:
        served, members = _saved_at(host), Members(host, status)
        try:
            _serve_run(members, console)
        except (InputError, RunError) as error:
            status.state = f"failed: {error}"
            if not stays:
                raise
            log.info("Error: %s", error)
        if not stays:
            return
        log.info("Waiting until %s is saved again", host.bundle.experiment)
        # And until it is still, since it may be half copied.
        seen = served
        while (saved := _saved_at(host)) == served or saved != seen:
            seen = saved
            time.sleep(1)


def _saved_at(host: Host) -> int:
    return file.stat().st_mtime_ns if (file := host.bundle.experiment).exists() else 0


def _serve_run(members: Members, console: Console) -> None:
    host = members.host
    forget_data()
    forget_modules(host.bundle.plug_ins)
    data = LocalData(host.bundle, host.participant, read_experiment(host.bundle, host.participant))
    folder = run_folder(data)
    was_complete = folder.summary()["status"] == "completed"
    try:
        conduct(data, folder, members)
    except KeyboardInterrupt:
        if folder.summary()["status"] != "completed":
            conclude(folder, "interrupted")
        raise
    except Exception as error:
        if not was_complete:
            conclude(folder, "failed", explanation(error))
        raise
    members.status.state = "done"
    host.dismiss(
        members.heading, STOP_SECONDS * (0.5 if was_complete else 2), awaits_absent=was_complete
    )
    log.info("The run is done")
    write_report([folder], folder.path / "report.html", console)


@dataclass
class _Recorder(Recorder):
    """Follows the members as they come and go, and keeps what each is to be told."""

    members: Members = field(kw_only=True)

    def account(self, result: RoundResult, model: Weights) -> tuple[dict[str, Any], list[Decision]]:
        members = self.members
        if (layout := members.reported_layout) != self.layout:
            self.layout = layout
            update_clients(self.folder, layout, {})
        facts, decisions = super().account(result, model)
        number = members.status.round
        cells = (
            ["" if cell is None else str(cell) for cell in self.row(number, d)] for d in decisions
        )
        for client, fates in fates_of(
            [dict(zip(DECISION_COLUMNS, row, strict=True)) for row in cells]
        ).items():
            members.fates[client] |= fates
        for edge, verdict in result.verdicts.items() if layout.edges else ():
            is_dropped = verdict.kept is False and verdict.reason != NO_REPLY
            members.edge_fates[edge] = {number: verdict.reason if is_dropped else None}
        return facts, decisions


class _Announcer:
    def show_round(self, folder: RunFolder, record: dict[str, Any], dropped: list[str]) -> None:
        log.info("%s  %s", round_line(record, folder.config, dropped), record.get("note", ""))

    def show_local_tests(self) -> None:
        log.info(LOCAL_TESTS)


def run_folder(data: LocalData) -> RunFolder:
    """The bundle's own, for this experiment. A finished run of another one is set aside."""
    bundle, config = data.bundle, data.config
    if not RunFolder(bundle.run).config_file.exists():
        return RunFolder.create(bundle.run, config)
    folder = RunFolder.open(bundle.run)
    done, before, now = folder.completed_rounds(), settings_of(folder.config), settings_of(config)
    differing = [k for k in before | now if before.get(k) != now.get(k) and k not in _MAY_DIFFER]
    begun = read_json(folder.federation_file) if done else {}
    differing += ["its plug-ins"] * (begun.get("code", code := code_of(config)) != code)
    differing += ["data.name"] * (
        before["data.name"] != now["data.name"] and not data.participant.paths
    )
    if config.rounds >= folder.config.rounds and not config.training.schedule.rounds:  # extended
        differing = [key for key in differing if key != "training.schedule.rounds"]
    if not differing and (config.rounds > done or config.rounds == folder.config.rounds):
        if config.rounds != folder.config.rounds:
            folder.write_summary(folder.summary() | {"status": "interrupted"})
            folder.write_config(folder.config.lasting(config.rounds))
        return folder
    if done and folder.summary()["status"] not in ("completed", "failed"):
        raise InputError(
            f"{bundle.run} holds an unfinished run of another experiment, which differs in "
            f"{listed(differing or ['rounds'])}. Undo that change, or move the folder away"
        )
    log.info("The earlier run is now in %s", bundle.set_aside(bundle.run))
    return RunFolder.create(bundle.run, config)


def conduct(data: LocalData, folder: RunFolder, members: Members) -> None:
    """Bring the folder's run to its end."""
    # The run's own settings, with this machine's places for its files.
    stored, status = folder.config, members.status
    config = data.config.model_copy(
        update={"topology": stored.topology, "training": stored.training}
    )
    data = replace(data, config=config)
    use_threads(thread_count(config))
    if not folder.id_file.exists():
        write_atomically(folder.id_file, uuid4().hex)
    source, spec, splits = data.of_server()
    runtime = Runtime(config, Task(classes=tuple(source.classes), spec=spec), splits.scoring)
    members.config, members.attackers = config, lay_out(config, [], 0).attackers
    setup = setup_of(runtime, not data.participant.paths, members.attackers)
    members.heading = Envelope(
        run=folder.id_file.read_text(), setup=setup.model_dump_json().encode()
    )
    status.round, status.rounds = folder.completed_rounds(), config.rounds
    members.fates.update(fates_of(folder.decisions()))
    if folder.summary()["status"] == "completed":
        log.info("The run in %s is complete already", folder.path)
        return
    facts = overview.data_facts(config.data.name, source, spec)
    if source.classes:
        facts["Examples"] = overview.held_out_counts(splits)
    layout = members.layout
    facts |= overview.federation_facts(config, layout)
    shown = overview.Overview(
        facts=facts, remarks=[*source.remarks, *overview.setting_remarks(config)]
    )
    earlier = read_json(folder.federation_file)["clients"] if status.round else []
    clients = [{k: v for k, v in client.items() if k in ("name", "examples")} for client in earlier]
    write_manifest(folder, source, splits, layout, clients, shown, runtime.network.digest)
    log.info("%s", "\n".join(shown.lines()))
    recorder = _Recorder(
        folder,
        Evaluator(runtime, splits),
        layout,
        runtime.network,
        config.attack is not None,
        _Announcer(),
        members=members,
    )
    with lock(folder.path):
        members.join(status.round)
        run_rounds(
            Tier(runtime, layout, None, members.host.remote.quorum, data.secret), recorder, members
        )
