"""What each kind of participant does, with the same judges and clients as in simulation."""

import contextlib
import logging
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import uuid4

from flwr.app import Message, MessageType, RecordDict

from clients.data.examples import Examples
from clients.data.screen import Screen
from clients.training.devices import device_name
from edge.grid import LogicalGrid
from edge.link import Link
from edge.relay import NotReadyError
from fl_app.deploy.brief import Brief
from fl_app.deploy.holdings import Holdings
from fl_app.evaluation import Evaluator
from fl_app.experiment.overview import (
    Overview,
    data_facts,
    federation_facts,
    held_out_counts,
    setting_remarks,
)
from fl_app.global_server import run_rounds
from fl_app.judge import Judge, Turn
from fl_app.launch.resources import thread_count
from fl_app.population import Population
from fl_app.progress import round_line
from fl_app.runs.census import write_census
from fl_app.runs.files import csv_text, write_atomically
from fl_app.runs.folder import Checkpoint, RunFolder, lock
from fl_app.runs.recorder import Judged, Recorder
from fl_app.site import Site, use_threads

log = logging.getLogger("hedgerow")

_FAREWELL_SECONDS = 20
_ROUNDS_REMEMBERED = 3
"""A restarted global server goes back to its checkpoint, at most two rounds."""


class _AnnouncingRecorder(Recorder):
    def record(
        self, checkpoint: Checkpoint, facts: dict[str, Any], judged: list[Judged]
    ) -> dict[str, Any]:
        record = super().record(checkpoint, facts, judged)
        log.info("%s  %s", round_line(record, self.folder.config.rounds), record.get("note", ""))
        return record


def be_global_server(holdings: Holdings, link: Link) -> None:
    config, layout = holdings.config, holdings.participant.layout
    use_threads(thread_count(config))
    folder = RunFolder(holdings.bundle.run)
    if not (identity := folder.path / "run-id").exists():
        write_atomically(identity, uuid4().hex)
    source, spec, splits = holdings.of_server()
    classes = len(source.classes)
    brief = Brief(run=identity.read_text(), classes=tuple(source.classes), spec=spec)
    facts = data_facts(holdings.participant.paths.get("test", config.data.name), source, spec)
    facts |= {"Examples": held_out_counts(splits)} | federation_facts(config, layout, ())
    overview = Overview(facts=facts, remarks=[*source.remarks, *setting_remarks(config)])
    write_census(folder, source, splits, layout, [{}] * layout.clients, overview)
    log.info("%s", "\n".join(overview.lines()))

    def grid_for(turn: Turn, states: dict[str, bytes]) -> LogicalGrid:
        record = brief.record(number=turn.number, step=turn.step)
        return LogicalGrid(sorted(link.members), partial(link.ask, brief=record, insist=True))

    recorder = _AnnouncingRecorder(
        folder=folder,
        evaluator=Evaluator(config, classes, splits),
        layout=layout,
        classes=source.classes,
        spec=spec,
        knows_attackers=config.attack is not None,
    )
    site = Site(config, classes, splits.scoring)
    with lock(folder.path):
        judge = Judge(site, layout, None, link.quorum)
        run_rounds(judge, recorder, grid_for, lambda: device_name(site.trainer.device))
    _say_farewell(link, brief, 2 * _FAREWELL_SECONDS)


def _say_farewell(link: Link, brief: Brief, seconds: float) -> None:
    link.deadline = seconds
    grid = LogicalGrid([], partial(link.ask, brief=brief.record(is_farewell=True), insist=False))
    with contextlib.suppress(NotReadyError):
        grid.send_and_receive(Message(RecordDict(), m, MessageType.TRAIN) for m in link.members)


@dataclass
class EdgeServer:
    holdings: Holdings
    link: Link
    _judges: dict[str, Judge] = field(default_factory=dict)

    def __call__(self, content: RecordDict) -> RecordDict | None:
        brief = Brief.take_from(content)
        if brief.is_farewell:
            _say_farewell(self.link, brief, _FAREWELL_SECONDS)
            return None
        log.info("Round %s", brief.number)

        def grid_for(turn: Turn) -> LogicalGrid:
            ask = partial(self.link.ask, brief=brief.record(step=turn.step), insist=False)
            return LogicalGrid(sorted(self.link.members), ask)

        # A round that is asked again starts from the same history as the first time.
        history = self.holdings.bundle.history / brief.run
        history.mkdir(mode=0o700, parents=True, exist_ok=True)
        saved = {int(file.stem): file for file in history.glob("[0-9]*.safetensors")}
        earlier = sorted(number for number in saved if number < brief.number)
        state = saved[earlier[-1]].read_bytes() if earlier else b""
        reply, state = self._judge(brief).answer(content, brief.number, state, grid_for)
        write_atomically(history / f"{brief.number}.safetensors", state, mode=0o600)
        for number in saved.keys() - {brief.number, *earlier[-_ROUNDS_REMEMBERED:]}:
            saved[number].unlink()
        return reply

    def _judge(self, brief: Brief) -> Judge:
        if brief.run not in self._judges:
            config, participant = self.holdings.config, self.holdings.participant
            use_threads(thread_count(config))
            scoring = self.holdings.validation(brief.classes, brief.spec)["scoring"]
            site = Site(config, len(brief.classes), scoring)
            judge = Judge(site, participant.layout, participant.number, self.link.quorum)
            self._judges = {brief.run: judge}
        return self._judges[brief.run]


@dataclass
class Client:
    holdings: Holdings
    _populations: dict[str, Population] = field(default_factory=dict)

    def __call__(self, content: RecordDict) -> RecordDict | str | None:
        brief = Brief.take_from(content)
        if brief.is_farewell:
            return None
        log.info("Round %s", brief.number)
        number = self.holdings.participant.number or 0
        population = self._population(brief, number)
        grid = LogicalGrid(
            [number], partial(population.answer, turn=Turn(brief.number, brief.step))
        )
        [reply] = grid.send_and_receive([Message(content, number, MessageType.TRAIN)])
        if reply.has_error():
            log.info("Training failed: %s", reply.error.reason)
            return str(reply.error.reason)
        return reply.content

    def _population(self, brief: Brief, number: int) -> Population:
        if brief.run not in self._populations:
            config = self.holdings.config
            use_threads(thread_count(config))
            share = self._screened(self.holdings.training(brief.classes, brief.spec), brief)
            site = Site(config, len(brief.classes), share[:0])
            attackers = self.holdings.participant.layout.attackers
            self._populations = {brief.run: Population(site, {number: share}, attackers)}
        return self._populations[brief.run]

    def _screened(self, share: Examples, brief: Brief) -> Examples:
        outliers = self.holdings.config.outliers
        if not (outliers and outliers.screen):
            return share
        flags = Screen(self.holdings.validation(brief.classes, brief.spec)["scoring"]).misfits(
            share
        )
        own = self.holdings.own("data", brief.spec)
        names = [
            own.files[row] if own and own.files else str(row) for row in flags.nonzero()[0].tolist()
        ]
        write_atomically(
            self.holdings.bundle.path / "set_aside.csv", csv_text([["image"], *zip(names)])
        )
        log.info("Set aside %s of %s images, listed in set_aside.csv", len(names), len(share))
        return share[~flags]
