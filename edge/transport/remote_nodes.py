"""Asks real nodes through a gate, with a deadline and a quorum."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from edge.messages import Envelope, Notices, Reply, RoundRequest
from edge.transport import protocol
from edge.transport.codec import addressed, decode, encode, unwrapped, wrapped
from edge.transport.gate import Gate, Node
from edge.transport.objects import TooLargeError

log = logging.getLogger("hedgerow")

_REMIND_SECONDS = 10
"""How often the log says who is still awaited."""
_RETRY_SECONDS = 5
"""How often an edge that was not ready is asked again."""
_LOOK_SECONDS = 0.5


class NotReadyError(RuntimeError):
    """Too few of an edge's clients are there. The server above should ask again."""


@dataclass
class Member:
    node: Node
    has_left: bool = False
    """It was away when it was last needed, so it is waited for only while it is connected."""
    not_ready_reason: str = ""
    """Why an edge could not answer when it was last asked."""
    is_late: bool = False
    """It has missed a deadline, and not made one since."""
    is_awaited: bool = False

    @property
    def state(self) -> str:
        if not self.node.is_connected:
            return "not connected"
        return self.not_ready_reason or ("working" if self.node.is_working else "connected")


@dataclass(frozen=True)
class _Terms:
    """How long to wait, and for how many."""

    deadline: float
    """The seconds to wait for a member that is not connected."""
    deadline_at_work: float
    """The seconds to wait for one that is."""
    quorum: int
    insists: bool
    """Whether to wait without end for absent members, if the quorum needs them."""


class RemoteNodes:
    def __init__(self, gate: Gate, deadline: float, quorum: int) -> None:
        self.gate, self.deadline, self.quorum = gate, deadline, quorum
        self.members: dict[int, Member] = {}
        self.longest_round = 0.0

    def admit(self, known: Mapping[int, tuple[str, bytes]]) -> None:
        """By number, each member's name and public key. All others are revoked at once."""
        nodes = self.gate.admit({key: name for name, key in known.values()})
        before = {member.node: member for member in self.members.values()}
        self.members = {
            number: before.get(nodes[key]) or Member(nodes[key])
            for number, (_, key) in known.items()
        }

    def ask(
        self,
        requests: Sequence[RoundRequest],
        header: Envelope,
        *,
        insist: bool,
        notices: Callable[[int], Notices] = lambda member: {},
        deadlines: float = 1.0,
    ) -> dict[int, Reply]:
        """Wait one deadline for absent members, and `deadlines` of them for connected ones.

        If there is no quorum by then, wait on for the connected ones. If they are too few, raise
        `NotReadyError` or, with `insist`, wait for the absent ones too.
        """
        quorum = 0 if requests[0].kind == "final" else self.quorum  # the model is made by then
        terms = _Terms(self.deadline, self.deadline * deadlines, quorum, insist)
        began = time.monotonic()
        replies = self._exchange(requests, header, notices, terms)
        if requests[0].kind == "train":
            self.longest_round = max(self.longest_round, time.monotonic() - began)
        return replies

    def tell(self, requests: Sequence[RoundRequest], header: Envelope, seconds: float) -> None:
        """Wait at most this long, and for nobody in particular."""
        terms = _Terms(seconds, seconds, quorum=0, insists=False)
        self._exchange(requests, header, lambda member: {}, terms)

    def _exchange(
        self,
        requests: Sequence[RoundRequest],
        header: Envelope,
        notices: Callable[[int], Notices],
        terms: _Terms,
    ) -> dict[int, Reply]:
        members = self.members
        asked = {n: members[n] for request in requests for n in request.nodes if n in members}

        def post(numbers: Sequence[int]) -> None:
            for request in requests:
                # A node need not learn who else is asked.
                envelope = replace(header, requests=[replace(request, nodes=[])])
                if own := [n for n in request.nodes if n in numbers]:
                    shared = wrapped(encode(envelope))
                    contents = {asked[n].node.id: addressed(shared, notices(n)) for n in own}
                    messages = self.gate.superlink.store(contents, envelope.message_type)
                    for node in (asked[n].node for n in own):
                        self.gate.assign(node, messages[node.id])

        try:
            return self._collect(asked, post, terms)
        finally:
            for member in asked.values():
                member.is_awaited = False
                self.gate.assign(member.node, None)

    def _collect(
        self,
        asked: Mapping[int, Member],
        post: Callable[[Sequence[int]], None],
        terms: _Terms,
    ) -> dict[int, Reply]:
        began = reminded = retried = time.monotonic()
        replies: dict[int, Reply] = {}
        for member in asked.values():
            member.not_ready_reason, member.is_awaited = "", True
        post(list(asked))
        while True:
            replies |= self._arrivals(asked)
            now, present = time.monotonic(), self.members
            # A member that has been revoked meanwhile is no longer waited for.
            waiting = {n: m for n, m in asked.items() if n not in replies and present.get(n) is m}
            quorum = min(terms.quorum, len(replies) + len(waiting))
            able = [m for m in waiting.values() if m.node.is_connected and not m.not_ready_reason]
            expected = [m for m in waiting.values() if not (m.has_left or m.not_ready_reason)]
            is_overdue = now - began > terms.deadline_at_work
            if is_overdue:
                _mark_late(able)
            waits_for_able = able and not is_overdue
            waits_for_expected = expected and now - began < terms.deadline
            if not (waits_for_able or waits_for_expected):
                if len(replies) >= quorum:
                    break
                if not terms.insists and len(replies) + len(able) < quorum:
                    self._give_up_on(waiting)
                    there = len(replies) + len(able)
                    raise NotReadyError(f"{there} of its clients are there, and it needs {quorum}")
            if now - reminded > min(_REMIND_SECONDS, terms.deadline):
                past = f", past the deadline of {self.deadline:g} s, since the quorum needs it"
                log.info("Waiting for %s%s", _named(waiting), past if is_overdue else "")
                reminded = now
            if now - retried > _RETRY_SECONDS:
                post(
                    [n for n, m in waiting.items() if m.not_ready_reason and not m.node.assignment]
                )
                retried = now
            with self.gate.changed:
                self.gate.changed.wait_for(
                    lambda: any(map(_has_replied, asked.values())), _LOOK_SECONDS
                )
        self._give_up_on(waiting)
        if not is_overdue:
            for number in replies:
                asked[number].is_late = False
        return replies | {
            n: Reply(error=m.not_ready_reason) for n, m in waiting.items() if m.not_ready_reason
        }

    def _arrivals(self, asked: Mapping[int, Member]) -> dict[int, Reply]:
        replies = {}
        for number, member in asked.items():
            if _has_replied(member):
                answer = self._read(member.node)
                self.gate.assign(member.node, None)
                member.not_ready_reason = " ".join(answer.error.split())[:200]
                if not member.not_ready_reason:
                    replies[number] = answer.replies[0]
                    member.is_awaited = False
                    # A site that answers with an error may exit next, so do not count on it.
                    member.has_left = bool(replies[number].error)
        return replies

    def _read(self, node: Node) -> Envelope:
        assert node.assignment
        try:
            if node.assignment.missing:  # the gate ended the upload at the cap
                raise TooLargeError
            content = self.gate.superlink.content(
                node.assignment.reply, self.gate.cap + protocol.WRAPPING
            )
            answer = decode(Envelope, unwrapped(content))
            if answer.error.strip():
                return Envelope(error=answer.error)
            return Envelope(replies={0: answer.replies[0]})
        except TooLargeError:
            reason = protocol.over_cap(self.gate.cap)
        except Exception as error:  # what a node sends can trip the decoding in any way
            reason = f"unreadable reply ({type(error).__name__})"
        return Envelope(replies={0: Reply(error=reason)})

    def _give_up_on(self, waiting: Mapping[int, Member]) -> None:
        is_news = any(m.node.is_connected or not m.has_left for m in waiting.values())
        for member in waiting.values():
            if not member.node.is_connected:
                member.has_left = True
        if is_news:
            slow = any(member.is_late and member.state == "working" for member in waiting.values())
            advice = f". The deadline of {self.deadline:g} s is too short for those at work"
            log.info("Going on without %s%s", _named(waiting), advice if slow else "")


def _mark_late(members: Sequence[Member]) -> None:
    for member in members:
        # A node that was killed just now still counts as connected, but it is gone and not late.
        if member.node.has_called_within(1.5 * protocol.HEARTBEAT_SECONDS):
            member.is_late = True


def _has_replied(member: Member) -> bool:
    assignment = member.node.assignment
    return assignment is not None and assignment.is_done


def _named(members: Mapping[int, Member]) -> str:
    return ", ".join(f"{member.node.name} ({member.state})" for member in members.values())
