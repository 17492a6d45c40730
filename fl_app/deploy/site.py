"""An edge or a client of a deployment: checks each run from above, and then serves it."""

import logging
import time
from abc import ABC, abstractmethod

from flwr.app import RecordDict

from clients.data.examples import Examples
from clients.data.names import tidy
from clients.seeds import seed_from_system
from edge.messages import Drop, Envelope, Notices, Reply, RoundRequest
from edge.transport.codec import decode, encode, notices_in, unwrapped, wrapped
from fl_app.deploy.bundle import Bundle, Participant
from fl_app.deploy.history import check_run_id
from fl_app.deploy.local_data import LocalData
from fl_app.deploy.refusals import CANNOT, public_reason, refusing
from fl_app.deploy.setup import RunSetup, checked_config, listed_at
from fl_app.deploy.status import NO_REASON, Status
from fl_app.errors import InputError, explanation
from fl_app.experiment.model_parts import Base
from fl_app.experiment.runtime import Runtime, use_threads
from fl_app.experiment.sources import forget_data
from fl_app.experiment.threads import thread_count
from strategies.plugins import PluginError, forget_modules, only

log = logging.getLogger("hedgerow")

_RECHECK_SECONDS = 5


class Site(ABC):
    data: LocalData
    """This site's examples, and the config of the run that it has joined."""

    def __init__(
        self, bundle: Bundle, participant: Participant, status: Status, stays: bool
    ) -> None:
        self.bundle, self.participant, self.status, self.stays = bundle, participant, status, stays
        self.refusal: InputError | None = None
        self.notices: Notices = {}
        self._joined: tuple[str, bytes] | None = None
        """The id and the setup of the run that it last checked."""
        self._listed: dict[str, str] = {}
        """The plug-ins and files that a run may use at this site."""
        self._public_reason, self._next_check = "", 0.0

    @abstractmethod
    def prepare(self, data: LocalData, setup: RunSetup) -> None:
        """Read and build all that the run needs, or raise why not."""

    @abstractmethod
    def work(self, task: Envelope, request: RoundRequest) -> Envelope: ...

    @abstractmethod
    def drops(self) -> dict[int, Drop]:
        """The rounds in which this site was dropped, and why, going by its notices."""

    def awaited(self, task: Envelope) -> list[str]:
        """The clients below this site that are still to get the run's result through it."""
        return []

    def leave(self, task: Envelope) -> None:
        log.info("The run is done. Waiting for the next" if self.stays else "The run is done")
        self.status.state = "waiting for a run" if self.stays else "done"
        self._joined = None

    def __call__(self, content: RecordDict) -> tuple[RecordDict, bool]:
        """The answer, and whether it is the last."""
        try:
            task, notices = decode(Envelope, unwrapped(content)), notices_in(content)
            [request] = task.requests
        except Exception as error:
            reason = f"its server sent a message that is not Hedgerow's ({type(error).__name__})"
            log.info("Ignored: %s", reason)
            return wrapped(encode(_reply(Reply(error=reason)))), False
        answer = self.answer(task, notices)
        has_finished = request.kind == "stop" and not self.awaited(task)
        is_last = not self.stays and (has_finished or self.refusal is not None)
        return wrapped(encode(answer)), is_last

    def answer(self, task: Envelope, notices: Notices) -> Envelope:
        [request] = task.requests
        if request.kind == "stop":
            self.leave(task)
            return _reply(Reply())
        is_new_run = (task.run, task.setup) != self._joined
        is_recheck_due = request.kind == "join" or time.monotonic() > self._next_check
        if is_new_run or (self.refusal and is_recheck_due):
            self._join(task)
        if self.refusal:
            return _reply(refusing(self._public_reason))
        self.status.state = "testing" if request.kind == "final" else "in a run"
        self.status.round = request.round
        self._note_drops(notices)
        if request.kind == "train":
            log.info("Round %s", request.round)
        with only(self._listed.values()):
            return self.work(task, request)

    def _note_drops(self, notices: Notices) -> None:
        for client, drop_reasons in notices.items():
            self.notices[client] = self.notices.get(client, {}) | drop_reasons
        dropped = {
            number: tidy(drop.reason) or NO_REASON for number, drop in sorted(self.drops().items())
        }
        for number in sorted(dropped.keys() - self.status.dropped.keys()):
            log.info("Dropped in round %s: %s", number, dropped[number])
        self.status.dropped = dropped

    def _join(self, task: Envelope) -> None:
        if not self._joined or task.run != self._joined[0]:
            self.notices, self.status.dropped, self.status.round = {}, {}, 0
        self._joined, self.refusal = (task.run, task.setup), None
        began, setup = time.monotonic(), None
        forget_data()
        forget_modules(self.bundle.plug_ins)
        seed_from_system()  # plug-ins are imported anew, and must not find an earlier run's seed
        try:
            check_run_id(task.run)
            setup = RunSetup.model_validate_json(task.setup)
            self._listed = listed_at(self.bundle, self.participant)
            with only(self._listed.values()):
                config = checked_config(setup, self._listed)
                data = LocalData(self.bundle, self.participant, config, not setup.is_rehearsal)
                data.refuse_to_mix(setup.is_rehearsal)
                self.prepare(data, setup)
                self.data = data
        except Exception as error:  # whatever the cause, both ends must hear of it
            self._refuse(error, setup)
            # The fault may be mended during the run. Checking gets a tenth of the time at most,
            # so that reading large data again does not hold up every round.
            now = time.monotonic()
            self._next_check = now + max(_RECHECK_SECONDS, 10 * (now - began))
            return
        self.status.rounds = data.config.rounds
        log.info("Joined a run of %s rounds", data.config.rounds)

    def _refuse(self, error: Exception, setup: RunSetup | None) -> None:
        reason = str(error) if isinstance(error, PluginError) else explanation(error)
        self.refusal = InputError(reason)
        self._public_reason = public_reason(error, setup).replace(f"{self.bundle.path}/", "")
        state = CANNOT + reason
        if state != self.status.state:
            log.info(
                "It %s%s", state, ". It checks again while the run lasts" if self.stays else ""
            )
        self.status.state = state


def site_runtime(data: LocalData, setup: RunSetup, scoring: Examples) -> Runtime:
    base = None if setup.base else Base()
    runtime = Runtime(data.config, setup.task, scoring, base, is_real=data.is_real)
    if runtime.model_parts.digest != setup.base:
        raise InputError(
            "the frozen weights on this machine are not the global server's. Check the model's "
            "cache, its code and any model.weights"
        )
    if setup.task.has_data and not runtime.trainer.parameters:
        raise InputError("the model has no parameter to train")
    use_threads(thread_count(data.config, runtime.stack_size))
    runtime.refresh_generators()  # the model was built under the server's seed
    return runtime


def _reply(reply: Reply) -> Envelope:
    return Envelope(replies={0: reply})
