"""What a participant is doing, as it keeps it in its bundle for `hedgerow deploy status`."""

from collections.abc import Iterator

from pydantic import BaseModel, ValidationError
from rich.cells import cell_len, set_cell_size

from fl_app.deploy.bundle import Bundle
from fl_app.errors import InputError
from fl_app.runs.folder import is_locked

NO_REASON = "no reason given"


class MemberStatus(BaseModel):
    name: str
    role: str
    edge: str | None = None
    connected: bool | None = None
    """None if it is unknown, because the client's edge is not connected."""
    awaited: bool = False
    """Its reply for this round is still out."""
    late: bool = False
    dropped: bool = False
    """Whether it was dropped in the last round in which it replied."""
    reason: str = ""
    """Why it was dropped, or cannot take part."""

    @property
    def remark(self) -> str:
        parts = [{True: "connected", False: "NOT CONNECTED", None: "unknown"}[self.connected]]
        if self.late:
            parts.append("LATE")
        elif self.awaited:
            parts.append("awaited")
        if self.dropped:
            parts.append(f"DROPPED: {self.reason}")
        elif self.reason:
            parts.append(self.reason)
        return ", ".join(parts)


class Status(BaseModel):
    name: str
    role: str
    running: bool = False
    state: str = "not started"
    round: int = 0
    rounds: int = 0
    above: str | None = None
    """The address of its server."""
    connected: bool | None = None
    problem: str | None = None
    """Why it is not connected."""
    dropped: dict[int, str] = {}
    """The rounds in which this site was dropped, each with the reason."""
    members: list[MemberStatus] = []

    def lines(self) -> Iterator[str]:
        progress = f", round {self.round} of {self.rounds}" if self.round else ""
        state = self.state if self.running else f"not running. Last state: {self.state}"
        yield f"{self.name} ({self.role}): {state}{progress}"
        if self.above and self.running:
            yield f"Its server at {self.above}: {'connected' if self.connected else self.problem}"
        if self.dropped:
            last, why = max(self.dropped.items())
            yield f"Rounds dropped: {len(self.dropped)}. In round {last}: {why}"
        names = [f"  {member.name}" if member.edge else member.name for member in self.members]
        width = max(map(cell_len, names), default=0)
        for name, member in zip(names, self.members, strict=True):
            yield f"  {set_cell_size(name, width)}  {member.remark}"


def read_status(bundle: Bundle) -> Status:
    participant = bundle.participant()
    status = Status(name=participant.name, role=participant.role, above=participant.above)
    try:
        if bundle.status.exists():
            status = Status.model_validate_json(bundle.status.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{bundle.status} is damaged. It is written anew at the next start"
        ) from error
    status.running = is_locked(bundle.path)
    if not status.running:
        if status.connected:
            status.connected = False
        for member in status.members:
            member.connected, member.awaited = False, False
    return status
