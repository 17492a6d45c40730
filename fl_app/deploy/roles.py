"""What each kind of participant does, with the same tiers and clients as in simulation."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from uuid import uuid4

from clients.data.examples import Examples
from clients.data.screen import Screen
from clients.data.specs import Task
from edge.messages import Envelope, Reply, RoundRequest
from edge.transport.codec import decode, encode
from edge.transport.relay import NotReadyError
from edge.transport.remote_nodes import RemoteNodes
from fl_app.deploy.history import History
from fl_app.deploy.local_data import LocalData
from fl_app.errors import InputError
from fl_app.experiment import overview
from fl_app.experiment.evaluation import Evaluator
from fl_app.experiment.network import Base
from fl_app.experiment.runtime import Runtime, use_threads
from fl_app.interface.progress import round_line
from fl_app.launch.resources import thread_count
from fl_app.runs.files import csv_text, write_atomically
from fl_app.runs.folder import RunFolder, lock
from fl_app.runs.manifest import write_manifest
from fl_app.runs.recorder import Recorder
from fl_app.tiers.client import Answer, LocalClient, States, answer_as_clients
from fl_app.tiers.edge_server import answer_as_edge
from fl_app.tiers.global_server import run_rounds
from fl_app.tiers.tier import Tier

log = logging.getLogger("hedgerow")

_STOP_SECONDS = 20


class RunSetup(Task, frozen=True):
    """Travels down with each request, so that every site agrees on the classes and the inputs."""

    is_rehearsal: bool
    base: str = ""
    """The digest of the frozen arrays, which each site fetches for itself."""


@dataclass
class _NodesBelow:
    remote: RemoteNodes
    heading: Envelope
    devices: set[str] = field(default_factory=set)

    @property
    def ids(self) -> list[int]:
        return sorted(self.remote.members)

    def send(self, requests: Sequence[RoundRequest], states: dict[str, bytes]) -> dict[int, Reply]:
        return self.remote.ask(requests, self.heading, insist=True)


def be_global_server(data: LocalData, remote: RemoteNodes) -> None:
    config, participant = data.config, data.participant
    use_threads(thread_count(config))
    folder, layout = RunFolder(data.bundle.run), participant.layout
    if not (identity := folder.path / "run-id").exists():
        write_atomically(identity, uuid4().hex)
    source, spec, splits = data.of_server()
    runtime = Runtime(config, Task(classes=tuple(source.classes), spec=spec), splits.scoring)
    facts = overview.data_facts(participant.paths.get("test", config.data.name), source, spec)
    if source.classes:
        facts["Examples"] = overview.held_out_counts(splits)
    facts |= overview.federation_facts(config, layout, ())
    shown = overview.Overview(
        facts=facts, remarks=[*source.remarks, *overview.setting_remarks(config)]
    )
    write_manifest(
        folder, source, splits, layout, [{}] * layout.clients, shown, runtime.network.digest
    )
    log.info("%s", "\n".join(shown.lines()))

    setup = RunSetup(
        **dict(runtime.task), is_rehearsal=not participant.paths, base=runtime.network.digest
    )
    heading = Envelope(run=identity.read_text(), setup=setup.model_dump_json().encode())

    def announce(record: dict[str, Any]) -> None:
        log.info("%s  %s", round_line(record, config.rounds), record.get("note", ""))

    recorder = Recorder(
        folder,
        Evaluator(runtime, splits),
        layout,
        runtime.network,
        config.attack is not None,
        announce,
    )
    tier = Tier(runtime, layout, None, remote.quorum, data.secret)
    with lock(folder.path):
        run_rounds(tier, recorder, _NodesBelow(remote, heading))
    _dismiss(remote, heading, 2 * _STOP_SECONDS)


def _dismiss(remote: RemoteNodes, heading: Envelope, seconds: float) -> None:
    remote.deadline = seconds
    with contextlib.suppress(NotReadyError):
        remote.ask([RoundRequest(kind="stop", nodes=list(remote.members))], heading, insist=False)


def _join(data: LocalData, task: Envelope) -> RunSetup:
    setup = RunSetup.model_validate_json(task.setup)
    if not (setup.is_rehearsal or data.participant.paths) and data.needs_examples:
        raise InputError(
            f"the global server has real data, but this bundle names none, and would train on "
            f"{data.config.data.name}. Give every site its paths in the federation file"
        )
    use_threads(thread_count(data.config))
    return setup


def _runtime(data: LocalData, setup: RunSetup, scoring: Examples) -> Runtime:
    runtime = Runtime(data.config, setup, scoring, None if setup.base else Base())
    if runtime.network.digest != setup.base:
        raise InputError(
            "the frozen weights on this machine are not the global server's. Check the model's "
            "cache, its code and any model.weights"
        )
    return runtime


@dataclass
class EdgeServer:
    data: LocalData
    remote: RemoteNodes
    _tiers: dict[str, Tier] = field(default_factory=dict)

    def __call__(self, task: Envelope) -> Reply | None:
        [request], heading = task.requests, replace(task, requests=[])
        if request.kind == "stop":
            _dismiss(self.remote, heading, _STOP_SECONDS)
            return None
        log.info("Round %s", request.round)
        if task.run not in self._tiers:
            self._tiers = {task.run: self._new_tier(_join(self.data, task))}
        history = History(self.data.bundle.history, task.run)
        send = partial(self.remote.ask, heading=heading, insist=False)
        clients, before = sorted(self.remote.members), history.before(request.round)
        reply, state = answer_as_edge(self._tiers[task.run], request, clients, send, before)
        if request.kind == "train":
            history.save(request.round, state)
        return reply

    def _new_tier(self, setup: RunSetup) -> Tier:
        scoring = self.data.validation(setup.classes, setup.spec)["scoring"]
        runtime, own = _runtime(self.data, setup, scoring), self.data.participant
        return Tier(runtime, own.layout, own.number, self.remote.quorum, self.data.secret)


@dataclass
class Client:
    data: LocalData
    _trainers: dict[str, Answer] = field(default_factory=dict)

    def __call__(self, task: Envelope) -> Reply | None:
        [request], number = task.requests, self.data.participant.number or 0
        if request.kind == "stop":
            return None
        log.info("Round %s", request.round)
        if task.run not in self._trainers:
            self._trainers = {task.run: self._new_trainer(_join(self.data, task), number)}
        # Evaluation follows training in each step, and may change a ClientApp's state too.
        entries = 2 * self.data.config.topology.edge_rounds
        history = History(self.data.bundle.history, task.run, entries)
        entry = 2 * request.step + (request.kind == "evaluate")
        states = decode(States, saved) if (saved := history.before(entry)) else {}
        reply = self._trainers[task.run]([replace(request, nodes=[number])], states)[number]
        if saved or any(states.values()):
            history.save(entry, encode(states))
        if reply.error:
            log.info("It failed: %s", reply.error)
        return reply

    def _new_trainer(self, setup: RunSetup, number: int) -> Answer:
        share = self._screened(self.data.training(setup.classes, setup.spec), setup)
        runtime = _runtime(self.data, setup, share[:0])
        own = {number: LocalClient(runtime, share, self.data.node_config)}
        if number in self.data.participant.layout.attackers:  # in a drill
            from fl_app.simulation.adversary import Adversary

            return Adversary(runtime, own, frozenset([number])).answer
        return partial(answer_as_clients, runtime, own)

    def _screened(self, share: Examples, setup: RunSetup) -> Examples:
        outliers = self.data.config.outliers
        if not (outliers and outliers.screen):
            return share
        flags = Screen(self.data.validation(setup.classes, setup.spec)["scoring"]).misfits(share)
        own = self.data.own("data", setup.spec)
        names = [
            own.files[row] if own and own.files else str(row) for row in flags.nonzero()[0].tolist()
        ]
        write_atomically(
            self.data.bundle.path / "set_aside.csv", csv_text([["image"], *zip(names)])
        )
        log.info("Set aside %s of %s examples, listed in set_aside.csv", len(names), len(share))
        return share[~flags]
