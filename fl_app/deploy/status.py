"""What a participant is doing, as it keeps it in its bundle for `hedgerow deploy status`."""

from collections.abc import Iterator

from pydantic import BaseModel, ValidationError
from rich.cells import cell_len

from fl_app.deploy.bundle import Bundle
from fl_app.errors import InputError
from fl_app.runs.folder import is_locked


class MemberStatus(BaseModel):
    name: str
    role: str
    edge: str | None = None
    connected: bool | None = None
    """None where the edge between is away."""
    awaited: bool = False
    """Its reply for this round is still out."""
    late: bool = False
    dropped: bool = False
    """In the last round in which it replied."""
    reason: str = ""
    """Why it was dropped, or cannot take part."""

    @property
    def remark(self) -> str:
        link = {True: "connected", False: "NOT CONNECTED", None: "unknown"}[self.connected]
        work = "LATE" if self.late else "awaited" * self.awaited
        return ", ".join(filter(None, [link, work, "DROPPED: " * self.dropped + self.reason]))


class Status(BaseModel):
    name: str
    role: str
    running: bool = False
    state: str = "not started"
    round: int = 0
    rounds: int = 0
    above: str | None = None
    connected: bool | None = None
    problem: str | None = None
    """Why it is not connected."""
    dropped: dict[int, str] = {}
    """The rounds in which this site was, with the reason."""
    members: list[MemberStatus] = []

    def lines(self) -> Iterator[str]:
        progress = f", round {self.round} of {self.rounds}" * bool(self.round)
        state = self.state if self.running else f"not running. Last state: {self.state}"
        yield f"{self.name} ({self.role}): {state}{progress}"
        if self.above and self.running:
            yield f"Its server at {self.above}: {'connected' if self.connected else self.problem}"
        if self.dropped:
            last, why = max(self.dropped.items())
            yield f"Rounds dropped: {len(self.dropped)}. In round {last}: {why}"
        names = ["  " * bool(member.edge) + member.name for member in self.members]
        width = max(map(cell_len, names), default=0)
        for name, member in zip(names, self.members, strict=True):
            yield f"  {name}{' ' * (width - cell_len(name))}  {member.remark}"


def read_status(bundle: Bundle) -> Status:
    participant = bundle.participant()
    status = Status(name=participant.name, role=participant.role, above=participant.above)
    try:
        status = (
            Status.model_validate_json(bundle.status.read_bytes())
            if bundle.status.exists()
            else status
        )
    except ValidationError as error:
        raise InputError(
            f"{bundle.status} is damaged. It is written anew at the next start"
        ) from error
    status.running = is_locked(bundle.path)
    if not status.running:
        status.connected = status.connected and False
        for member in status.members:
            member.connected, member.awaited = False, False
    return status
