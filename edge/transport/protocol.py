"""What a gate and the nodes below it agree on, beyond Flower's Fleet API itself."""

FLEET, MEDIA_TYPE = "/v1/fleet/", "application/protobuf"
CALLS = (
    *("activate-node", "deactivate-node", "send-node-heartbeat"),
    *("pull-messages", "pull-object", "push-messages", "push-object"),
)
"""Not `get-run` or `get-fab`, by which a SuperNode fetches the app that it is told to run."""

HEARTBEAT_SECONDS = 3
HOLD_SECONDS = 10
"""How long a gate holds a pull open while it has no message for the node."""
STALL_SECONDS = 180
"""Both ends give up a transfer in which nothing moves for this long. A slow one may go on."""
MOST_AHEAD, MOST_BEHIND = 4, 280
"""The seconds by which the time in a signature may be off when its request begins to arrive."""
CLOCK = "hedgerow-clock"
"""The header with the server's time. Only a refusal over a wrong clock has it."""
PRESENCE = "hedgerow-news"
"""The header in which an edge says which of its clients are away, awaited or late."""
PROCESS = "hedgerow-process"
"""The header that tells two processes with one key apart."""
STALLED, RESTARTED, TOO_LATE = 408, 409, 410
"""HTTP statuses."""
WRAPPING = 4096
"""Bytes that Flower's objects add to a reply."""


def over_cap(cap: int) -> str:
    return f"its reply is larger than the cap of {cap / 1e6:g} MB"
