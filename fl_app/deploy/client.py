"""A deployed client: the simulation's own, with its data, its history and what it gets back."""

import logging
from dataclasses import replace
from functools import partial

from clients.data.examples import Examples
from edge.messages import Drop, Envelope, Reply, RoundRequest
from edge.transport.codec import decode, encode
from fl_app.deploy.history import History
from fl_app.deploy.local_data import LocalData
from fl_app.deploy.refusals import public_failure
from fl_app.deploy.results import keep_figures, keep_model
from fl_app.deploy.setup import RunSetup
from fl_app.deploy.site import Site, site_runtime
from fl_app.experiment.builders import build_client
from fl_app.runs.clients_table import client_row
from fl_app.runs.files import csv_text, write_atomically
from fl_app.tiers.client import Answer, LocalClient, States, answer_as_clients

log = logging.getLogger("hedgerow")


class Client(Site):
    _answer: Answer
    _mismatches: dict[str, str]

    @property
    def number(self) -> int:
        return self.participant.number or 0

    def prepare(self, data: LocalData, setup: RunSetup) -> None:
        share, test, names = data.of_client(setup.task.classes, setup.task.spec)
        found = data.mismatches("data", setup.task.spec) if data.needs_examples else []
        self._mismatches = {each.column: each.code for each in found}
        if data.config.outliers and data.config.outliers.screen:
            share = self._screened(share, names, data, setup)
        self.runtime = runtime = site_runtime(data, setup, share[:0])
        own = {self.number: LocalClient(runtime, share, data.node_config, local_test=test)}
        self._answer = partial(answer_as_clients, runtime, own)
        if not runtime.app:
            build_client(data.config)  # so that one that cannot be built is refused now
            log.info(
                "It trains on %s examples, and holds out %s",
                f"{len(share):,}",
                f"{len(test or ()):,}",
            )
        if self.number in setup.attackers and data.config.attack:
            from fl_app.tiers.adversary import Adversary

            log.info(
                "This is a drill, in which this client ATTACKS with %s", data.config.attack.name
            )
            self._answer = Adversary(runtime, own, frozenset([self.number])).answer

    def drops(self) -> dict[int, Drop]:
        return {n: drop for n, drop in self.notices.get(self.number, {}).items() if drop}

    def work(self, task: Envelope, request: RoundRequest) -> Envelope:
        request = replace(request, nodes=[self.number])
        if request.kind == "join":
            reply = Reply()
        elif request.kind == "final":
            reply = self._conclude(task, request)
        else:
            reply = self._train(task, request)
        return Envelope(replies={0: replace(reply, mismatches=self._mismatches)})

    def _train(self, task: Envelope, request: RoundRequest) -> Reply:
        # Each step has two entries, since evaluation may change a ClientApp's state too.
        history = History(
            self.bundle.history, task.run, 2 * self.runtime.config.topology.edge_rounds
        )
        entry = 2 * request.step + (1 if request.kind == "evaluate" else 0)
        saved = history.before(entry)
        states = decode(States, saved) if saved else {}
        reply = self._answer([request], states)[self.number]
        if saved or any(states.values()):
            history.save(entry, encode(states))
        if reply.error:
            log.info("It failed: %s", reply.error)
            return Reply(error=public_failure(reply.error_type))
        return reply

    def _conclude(self, task: Envelope, request: RoundRequest) -> Reply:
        folder, notes = keep_model(self.data, self.runtime, task.run, request)
        states: States = {}
        reply = self._answer([request], states)[self.number]
        if personal := states.get(f"personal-{self.number}"):
            folder.keep_personal(self.number, personal, notes)
        drop_reasons = self.notices.get(self.number, {})
        facts = {"name": self.participant.name, "edge": None} | reply.metrics
        metrics = self.runtime.task.metrics
        row = client_row(self.number, facts, drop_reasons, metrics)
        keep_figures(folder, row, self.status.dropped, metrics)
        return reply

    def _screened(
        self, share: Examples, names: list[str], data: LocalData, setup: RunSetup
    ) -> Examples:
        from clients.data.screen import Screen

        scoring = data.validation(setup.task.classes, setup.task.spec)["scoring"]
        is_misfit = Screen(scoring).misfits(share)
        positions = is_misfit.nonzero()[0].tolist()
        # A rehearsal's examples have no names, so their positions are listed.
        rows = [[names[n] if n < len(names) else n] for n in positions]
        write_atomically(self.bundle.path / "set_aside.csv", csv_text([["image"], *rows]))
        log.info("Set aside %s of %s examples, listed in set_aside.csv", len(rows), len(share))
        return share[~is_misfit]
