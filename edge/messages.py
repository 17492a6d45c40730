"""What travels between the tiers, in simulation and in deployment alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import NonNegativeInt

from strategies.arrays import Weights
from strategies.base import Verdict
from strategies.metrics import Means


@dataclass(frozen=True, kw_only=True)
class RoundRequest:
    """One model and its settings, for these clients or edges."""

    kind: Literal["join", "train", "evaluate", "final", "stop"] = "train"
    """`join` has real sites check the run. `final` brings every client the published model."""
    round: int = 0
    step: int = 0
    """The count of edge rounds so far, which is `round` unless `edge_rounds` is above 1."""
    nodes: list[int]
    model: Weights = field(default_factory=dict)
    first_model: Weights = field(default_factory=dict)
    """In `final`: the run's first model, from which a client trains alone for comparison."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Flower's ConfigRecord, as the strategies above have filled it."""


@dataclass(frozen=True, kw_only=True)
class EdgeReport:
    """What happened below an edge in one global round."""

    verdicts: list[tuple[int, Verdict]] = field(default_factory=list)
    means: Means = field(default_factory=dict)
    usable: NonNegativeInt = 0
    bytes_down: NonNegativeInt = 0
    bytes_up: NonNegativeInt = 0
    uploads: list[NonNegativeInt] = field(default_factory=list)
    """How many models came back, for each edge round in which any were sent out."""
    figures: dict[int, dict[str, float]] = field(default_factory=dict)
    """In the final evaluation, each client's own."""
    members: dict[NonNegativeInt, str] = field(default_factory=dict)
    """In deployment, its clients' names."""
    refusals: dict[int, str] = field(default_factory=dict)
    """In deployment, why these clients cannot take part."""
    mismatches: dict[int, dict[str, str]] = field(default_factory=dict)
    """In deployment, each client's `Reply.mismatches`."""


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What a node sent back, not yet checked. One that passes the check becomes an `Update`."""

    model: Weights | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    error_type: str = ""
    """The name of the exception behind `error`, if there was one."""
    is_refusal: bool = False
    """Whether `error` says why a deployed site cannot take part in the run at all."""
    report: EdgeReport | None = None
    mismatches: dict[str, str] = field(default_factory=dict)
    """From a deployed client: the columns of its table that are unlike the run's, and how."""

    @property
    def refusal(self) -> str | None:
        return self.error if self.is_refusal else None


@dataclass(frozen=True)
class Drop:
    """Why a client's reply did not reach the global model."""

    code: str
    """A user's strategy may give none, and no reason either."""
    reason: str
    of_edge: "Drop | None" = None
    """Why its edge was dropped, if the client went with it."""

    @property
    def kind(self) -> tuple[str, ...]:
        """Equal for drops that differ only in their details, such as the class concerned."""
        return (self.code, *self.of_edge.kind) if self.of_edge else (self.code or self.reason,)


DropReasons = dict[int, Drop | None]
"""For each round in which a client replied: why it was dropped, or None if it was not."""
Notices = dict[int, DropReasons]
"""Each client's drop reasons, as they travel down to it."""

Send = Callable[[Sequence[RoundRequest]], dict[int, Reply]]
"""Delivers requests, and returns the replies that came, by the node that was asked."""


@dataclass(frozen=True, kw_only=True)
class Envelope:
    """Requests on their way to another process, or replies on their way back."""

    run: str = ""
    setup: bytes = b""
    """What the receiver must know about the run before it can work."""
    live_runs: list[str] = field(default_factory=list)
    """With a setup in simulation: the runs that a worker should go on remembering."""
    requests: list[RoundRequest] = field(default_factory=list)
    replies: dict[int, Reply] = field(default_factory=dict)
    states: dict[str, bytes] = field(default_factory=dict)
    """In simulation, what the nodes remember. Real nodes keep it themselves."""
    is_for_clients: bool = False
    """In simulation, whether the requests' nodes are clients, and not an edge."""
    latecomers: list[int] = field(default_factory=list)
    """In deployment, clients that lack the result. `final` is for them, and `stop` spares them."""
    device: str = ""
    needs_setup: str = ""
    """In simulation, the name of a worker that could not answer, because it lacks the setup."""
    error: str = ""
    """Why the run cannot go on or, from a deployed edge, why it cannot answer yet."""

    @property
    def message_type(self) -> str:
        """Flower's name for what it asks."""
        kind = self.requests[0].kind if self.requests else "train"
        return {"train": "train", "evaluate": "evaluate", "final": "evaluate"}.get(kind, "query")
