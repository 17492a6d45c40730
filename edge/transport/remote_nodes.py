"""Asks real nodes over a SuperLink, with a deadline and a quorum."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from edge.messages import Envelope, Reply, RoundRequest
from edge.transport.codec import decode, encode, unwrapped, wrapped
from edge.transport.proxy import Proxy, Traffic
from edge.transport.relay import NotReadyError

log = logging.getLogger("hedgerow")

_REMIND_SECONDS = 10
_RETRY_SECONDS = 2
_AWAY, _WORKING = "not connected", "working"


@dataclass(frozen=True)
class Member:
    name: str
    node: int
    """Flower's id for the member's registered key."""


@dataclass
class _Round:
    """Replies land here. One that comes after its round has closed lands where nobody looks."""

    replies: dict[int, Reply] = field(default_factory=dict)
    states: dict[int, str] = field(default_factory=dict)
    closed: threading.Event = field(default_factory=threading.Event)


class RemoteNodes:
    def __init__(
        self, grid: Grid, proxy: Proxy, members: Mapping[int, Member], deadline: float, quorum: int
    ) -> None:
        self.grid, self.proxy, self.members = grid, proxy, members
        self.deadline, self.quorum = deadline, quorum
        self._absent: dict[int, int] = {}
        """Members not connected when their last round ended, and their arrivals by then."""
        self._pause = max(0.2, 0.03 * len(members))

    def ask(
        self, requests: Sequence[RoundRequest], heading: Envelope, *, insist: bool
    ) -> dict[int, Reply]:
        """Wait for all until the deadline. Short of a quorum then, `insist` waits on."""
        current, began = _Round(), time.monotonic()
        asked = {member for request in requests for member in request.nodes}
        for request in requests:
            # A node need not learn who else is asked.
            body = encode(replace(heading, requests=[replace(request, nodes=[])]))
            for member in request.nodes:
                # A thread each, because Flower blocks on a reply whose sender died while uploading.
                pursuit = partial(self._pursue, member, body, current)
                threading.Thread(target=pursuit, daemon=True).start()
        quorum, reminded = min(self.quorum, len(asked)), began
        while waiting := self._waiting(asked, current):
            enough, now = len(current.replies) >= quorum, time.monotonic()
            late = now - began > self.deadline
            if (enough and all(map(self._is_gone, waiting))) or (late and (enough or not insist)):
                log.info("Going on without %s", self._named(waiting, current))
                break
            if now - reminded > _REMIND_SECONDS:
                log.info("Waiting for %s", self._named(waiting, current))
                reminded = now
            time.sleep(0.02)
        current.closed.set()
        replies = dict(current.replies)
        for member in asked:
            self._absent.pop(member, None)
            if member not in replies and current.states.get(member, _AWAY) == _AWAY:
                self._absent[member] = self._traffic(member).arrivals
        if len(replies) < quorum:
            raise NotReadyError(
                f"{len(replies)} of its clients answered, and its quorum is {quorum}"
            )
        return replies

    def _waiting(self, asked: set[int], current: _Round) -> list[int]:
        for member in asked - current.replies.keys():
            if self._is_over_cap(member, current):
                current.replies[member] = self._oversized()
        return sorted(asked - current.replies.keys())

    def _pursue(self, member: int, body: bytes, current: _Round) -> None:
        """Ask one member, again after a mishap or restart, until it answers or the round ends."""
        node = self.members[member].node
        while not current.closed.is_set() and member not in current.replies:
            try:
                if node not in self.grid.get_node_ids():
                    current.states[member] = _AWAY
                    current.closed.wait(max(0.5, self._pause))
                    continue
                self._traffic(member).uploaded = 0
                current.states[member] = _WORKING
                answer = self._send(body, node, current)
                if answer and self._is_over_cap(member, current):
                    current.replies[member] = self._oversized()
                elif answer and answer.has_content():
                    [reply] = decode(Envelope, unwrapped(answer.content)).replies.values()
                    current.replies[member] = reply
                elif answer:
                    current.states[member] = " ".join(str(answer.error.reason).split())[:200]
                    current.closed.wait(_RETRY_SECONDS)
            except Exception as error:  # what a node sends can trip the decoding in any way
                current.replies[member] = Reply(error=f"unreadable reply ({type(error).__name__})")

    def _send(self, body: bytes, node: int, current: _Round) -> Message | None:
        """None if the node has restarted, and so has lost the message."""
        traffic = self.proxy.traffic[node]
        arrivals = traffic.arrivals
        message = Message(wrapped(body), node, MessageType.TRAIN, ttl=self.deadline)
        ids = list(self.grid.push_messages([message]))
        if not (ids and all(ids)):
            current.closed.wait(_RETRY_SECONDS)
            return None
        traffic.mailed += 1
        expiry = time.monotonic() + 2 * self.deadline
        # Pulling goes on after the round has closed, so that the SuperLink can free a late reply.
        while traffic.arrivals == arrivals and time.monotonic() < expiry:
            time.sleep(_RETRY_SECONDS if current.closed.is_set() else self._pause)
            if traffic.is_uploading:  # Flower would back off for seconds over a missing piece
                continue
            for reply in self.grid.pull_messages(ids):
                return reply
        return None

    def _traffic(self, member: int) -> Traffic:
        return self.proxy.traffic[self.members[member].node]

    def _is_over_cap(self, member: int, current: _Round) -> bool:
        is_asked = current.states.get(member) == _WORKING
        return is_asked and self._traffic(member).uploaded > self.proxy.cap

    def _oversized(self) -> Reply:
        return Reply(error=f"its reply is larger than the cap of {self.proxy.cap / 1e6:g} MB")

    def _is_gone(self, member: int) -> bool:
        """A member that has left costs one deadline, and not one in every round."""
        return self._absent.get(member) == self._traffic(member).arrivals

    def _named(self, waiting: list[int], current: _Round) -> str:
        return ", ".join(
            f"{self.members[m].name} ({current.states.get(m, 'asking')})" for m in waiting
        )
