"""How the members below a server are doing, for its status and for the server above."""

from collections.abc import Mapping
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from edge.messages import DropReasons
from edge.transport.remote_nodes import Member
from fl_app.deploy.status import MemberStatus

_MOST_TOLD = 1000


class ClientPresence(BaseModel):
    """An edge's clients that are not simply connected and idle. It goes up with each heartbeat."""

    away: list[int] = []
    awaited: list[int] = []
    late: list[int] = []

    @classmethod
    def of(cls, members: Mapping[int, Member]) -> "ClientPresence":
        return cls(
            away=[n for n, member in members.items() if not member.node.is_connected][:_MOST_TOLD],
            awaited=[n for n, member in members.items() if member.is_awaited][:_MOST_TOLD],
            late=[n for n, member in members.items() if member.is_late][:_MOST_TOLD],
        )

    @classmethod
    def from_edge(cls, edge: Member) -> "ClientPresence | None":
        with suppress(ValidationError):
            return cls.model_validate_json(edge.node.presence) if edge.node.is_connected else None
        return None

    def on(self, number: int) -> dict[str, bool]:
        return {
            "connected": number not in self.away,
            "awaited": number in self.awaited,
            "late": number in self.late and number not in self.away,
        }


def member_status(
    name: str, role: str, drop_reasons: DropReasons, refusal: str, **facts: object
) -> MemberStatus:
    latest = drop_reasons[max(drop_reasons)] if drop_reasons else None
    told: dict[str, object] = {"reason": refusal}
    if latest and not refusal:
        told = {"dropped": True, "reason": latest.reason or "no reason given"}
    return MemberStatus.model_validate({"name": name, "role": role} | told | facts)


def own_standing(member: Member) -> dict[str, bool]:
    return {
        "connected": member.node.is_connected,
        "awaited": member.is_awaited,
        "late": member.is_late and member.node.is_connected,
    }
