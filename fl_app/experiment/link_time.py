"""The seconds that a round's models would spend on the links of `network:`."""

from edge.round import RoundResult
from fl_app.config.schema import Link, Links, Uplink


def simulated_seconds(
    links: Links, result: RoundResult, model_bytes: int, has_edges: bool
) -> float:
    """Edges work at the same time, so the slowest of them counts."""

    def exchange(member: Uplink, host: Link, uploads: int) -> float:
        """One model down to each member, and then theirs up, through the host's one link."""
        megabits = model_bytes * 8 / 1e6
        down = megabits / min(member.mbps, host.mbps)
        up = megabits / min(member.mbps, host.mbps / uploads) if uploads else 0.0
        return 2 * member.latency_ms / 1000 + down + up

    if not result.bytes_down:
        return 0.0
    if not has_edges:
        return exchange(links.client, links.server, result.uploads)
    below = (
        sum(exchange(links.client, links.edge, uploads) for uploads in report.uploads)
        for report in result.reports.values()
    )
    return exchange(links.edge, links.server, result.uploads) + max(below, default=0.0)
