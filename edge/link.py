"""Asks real nodes over a SuperLink, with a deadline and a quorum."""

import logging
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from edge.gate import Gate, Traffic
from edge.grid import FINAL, failure
from edge.parcel import decoded, encoded, unwrapped, wrapped
from edge.relay import NotReadyError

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

    replies: dict[int, Message] = field(default_factory=dict)
    states: dict[int, str] = field(default_factory=dict)
    closed: threading.Event = field(default_factory=threading.Event)


class Link:
    def __init__(
        self, grid: Grid, gate: Gate, members: Mapping[int, Member], deadline: float, quorum: int
    ) -> None:
        self.grid, self.gate, self.members = grid, gate, members
        self.deadline, self.quorum = deadline, quorum
        self._absent: dict[int, int] = {}
        """Members not connected when their last round ended, and their arrivals by then."""
        self._pause = max(0.2, 0.03 * len(members))

    def ask(
        self, instructions: list[Message], brief: ConfigRecord, *, insist: bool
    ) -> list[Message]:
        """Wait for all until the deadline. Short of a quorum then, `insist` waits on."""
        current, began = _Round(), time.monotonic()
        asked = {message.metadata.dst_node_id: message for message in instructions}
        for member, instruction in asked.items():
            # A thread each, because Flower blocks on a reply whose sender died while uploading.
            threading.Thread(
                target=self._pursue, args=(member, instruction, brief, current), daemon=True
            ).start()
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
        return list(replies.values())

    def _waiting(self, asked: Mapping[int, Message], current: _Round) -> list[int]:
        for member in asked.keys() - current.replies.keys():
            if self._is_over_cap(member, current):
                current.replies[member] = self._oversized(asked[member])
        return [member for member in asked if member not in current.replies]

    def _pursue(
        self, member: int, instruction: Message, brief: ConfigRecord, current: _Round
    ) -> None:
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
                reply = self._send(
                    RecordDict({**instruction.content, "brief": brief}), node, current
                )
            except Exception as error:  # what a node sends can trip Flower's decoding in any way
                reply = failure(instruction, f"unreadable reply ({type(error).__name__})")
            if reply is None:
                continue
            if self._is_over_cap(member, current):
                current.replies[member] = self._oversized(instruction)
            elif reply.has_content():
                current.replies[member] = Message(reply.content, reply_to=instruction)
            elif reply.error.code == FINAL:
                current.replies[member] = failure(instruction, str(reply.error.reason))
            else:
                current.states[member] = " ".join(str(reply.error.reason).split())[:200]
                current.closed.wait(_RETRY_SECONDS)

    def _send(self, content: RecordDict, node: int, current: _Round) -> Message | None:
        """None if the node has restarted, and so has lost the message."""
        traffic = self.gate.traffic[node]
        arrivals = traffic.arrivals
        message = Message(wrapped(encoded(content)), node, MessageType.TRAIN, ttl=self.deadline)
        ids = list(self.grid.push_messages([message]))
        del message  # a copy of the model for each node, which the SuperLink now has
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
                if reply.has_content():
                    reply.content = decoded(unwrapped(reply.content))
                return reply
        return None

    def _traffic(self, member: int) -> Traffic:
        return self.gate.traffic[self.members[member].node]

    def _is_over_cap(self, member: int, current: _Round) -> bool:
        is_asked = current.states.get(member) == _WORKING
        return is_asked and self._traffic(member).uploaded > self.gate.cap

    def _oversized(self, instruction: Message) -> Message:
        return failure(
            instruction, f"its reply is larger than the cap of {self.gate.cap / 1e6:g} MB"
        )

    def _is_gone(self, member: int) -> bool:
        """A member that has left costs one deadline, and not one in every round."""
        return self._absent.get(member) == self._traffic(member).arrivals

    def _named(self, waiting: list[int], current: _Round) -> str:
        return ", ".join(
            f"{self.members[m].name} ({current.states.get(m, 'asking')})" for m in waiting
        )
