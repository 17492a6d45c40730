"""The end of a deployed run: its result goes to clients that were away, and all are dismissed."""

import logging
import time
from collections import Counter
from dataclasses import replace

from fl_app.deploy.hosting import STOP_SECONDS
from fl_app.deploy.members import Members
from fl_app.experiment.runtime import Runtime
from fl_app.runs.files import read_json, write_json
from fl_app.runs.folder import RunFolder, lock, read_tensors
from fl_app.runs.summary import summarise
from fl_app.tiers.flower_client import first_model
from fl_app.tiers.global_server import evaluate_at_clients

log = logging.getLogger("hedgerow")

_ATTEMPTS = 3
"""So that a client that is connected, and always too slow to answer, is not asked for ever."""


class Handover:
    def __init__(self, folder: RunFolder, runtime: Runtime, members: Members) -> None:
        self.folder, self.runtime, self.members = folder, runtime, members
        self._file = folder.path / "latecomers.json"
        self._missing = set(read_json(self._file)["clients"] if self._file.exists() else [])
        self._attempts = Counter[int]()

    @property
    def latecomers(self) -> set[int]:
        """The clients that lack the result, without any that have been revoked since."""
        return self._missing & self._all_clients()

    def note_latecomers(self) -> None:
        """After the last round. They are stored, so that a restarted server still knows them."""
        self._store(self._all_clients() - self.members.finished)
        for client in sorted(self.latecomers):
            log.info(
                "%s has not got the result", self.members.reported_hierarchy.name(None, client)
            )

    def serve_latecomers(self) -> bool:
        """Give the result to those who are back, and dismiss them. Returns whether any were."""
        asked = self._deliver()
        if asked:
            self._dismiss(asked, self.latecomers, STOP_SECONDS)
        return bool(asked)

    def wait_for_sites(self) -> None:
        """After a restart on a finished run, give the sites a moment to connect."""
        host, end = self.members.host, time.monotonic() + STOP_SECONDS / 2
        while time.monotonic() < end and (self.latecomers or len(host.connected) < len(host.names)):
            self._deliver()
            time.sleep(0.2)

    def dismiss_all(self, stays: bool) -> None:
        """A server that `stays` spares the latecomers, whom it can still serve."""
        spared = self.latecomers if stays else set()
        self._dismiss(self.members.host.connected, spared, 2 * STOP_SECONDS)

    def _deliver(self) -> list[int]:
        """Send the result to the latecomers who are connected. Returns the members it asked."""
        members = self.members
        connected = self.latecomers & members.connected_clients()
        # A client that has been away again starts with no attempts.
        self._attempts = Counter({client: self._attempts[client] for client in connected})
        back = {client for client in connected if self._attempts[client] < _ATTEMPTS}
        if not back:
            return []
        self._attempts.update(back)
        members.header = replace(members.header, latecomers=sorted(back))
        with lock(self.folder.path):
            checkpoint, initial = self.folder.rewind(), first_model(self.runtime)
            assert checkpoint
            model = initial | checkpoint.published
            _, notes = read_tensors(self.folder.model_file, arrays=False)
            evaluate_at_clients(
                self.folder, members.reported_hierarchy, members, model, notes, initial
            )
            summarise(self.folder, "completed")
        self._store(self._missing - members.finished)
        for client in sorted(back & members.finished):
            log.info(
                "%s is back, and has its result", members.reported_hierarchy.name(None, client)
            )
        return members.ids

    def _dismiss(self, nodes: list[int], spared: set[int], seconds: float) -> None:
        members = self.members
        members.status.state = "done"
        if members.hierarchy.edges:
            header = replace(members.header, latecomers=sorted(spared))
        else:
            header = replace(members.header, latecomers=[])
            nodes = [node for node in nodes if node not in spared]
        members.host.dismiss(nodes, header, seconds)

    def _all_clients(self) -> set[int]:
        return {n for clients in self.members.clients_by_member().values() for n in clients}

    def _store(self, missing: set[int]) -> None:
        self._missing = missing
        if missing:
            write_json(self._file, {"clients": sorted(missing)})
        else:
            self._file.unlink(missing_ok=True)
