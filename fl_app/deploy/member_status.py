"""How the members below a server are doing, for its status and for the server above."""

from collections.abc import Mapping

from pydantic import BaseModel, ValidationError

from edge.messages import DropReasons
from edge.transport.remote_nodes import Member
from fl_app.deploy.status import NO_REASON, MemberStatus

_MOST_LISTED = 1000
"""So that the lists fit into an HTTP header."""


class ClientPresence(BaseModel):
    """An edge's clients that are not simply connected and idle. It goes up with each heartbeat."""

    away: list[int] = []
    awaited: list[int] = []
    late: list[int] = []

    @classmethod
    def of(cls, members: Mapping[int, Member]) -> "ClientPresence":
        away = [n for n, member in members.items() if not member.node.is_connected]
        awaited = [n for n, member in members.items() if member.is_awaited]
        late = [n for n, member in members.items() if member.is_late]
        return cls(
            away=away[:_MOST_LISTED], awaited=awaited[:_MOST_LISTED], late=late[:_MOST_LISTED]
        )

    @classmethod
    def from_edge(cls, edge: Member) -> "ClientPresence | None":
        """None if the edge is not connected, or has sent nothing that can be read."""
        if not edge.node.is_connected:
            return None
        try:
            return cls.model_validate_json(edge.node.presence)
        except ValidationError:
            return None


def member_status(
    member: Member, role: str, drop_reasons: DropReasons, refusal: str
) -> MemberStatus:
    """Of an edge or a client that connects to this server itself."""
    status = _last_verdict(member.node.name, role, drop_reasons, refusal)
    status.connected = member.node.is_connected
    status.awaited = member.is_awaited
    status.late = member.is_late and status.connected
    return status


def status_behind_edge(
    number: int,
    name: str,
    drop_reasons: DropReasons,
    refusal: str,
    *,
    edge: str,
    presence: ClientPresence | None,
) -> MemberStatus:
    """Of a client that the global server knows only through its edge."""
    status = _last_verdict(name, "client", drop_reasons, refusal)
    status.edge = edge
    if presence:
        status.connected = number not in presence.away
        status.awaited = number in presence.awaited
        status.late = number in presence.late and status.connected
    return status


def _last_verdict(name: str, role: str, drop_reasons: DropReasons, refusal: str) -> MemberStatus:
    drop = drop_reasons[max(drop_reasons)] if drop_reasons else None
    if refusal or not drop:
        return MemberStatus(name=name, role=role, reason=refusal)
    return MemberStatus(name=name, role=role, dropped=True, reason=drop.reason or NO_REASON)
