"""An edge: a server to its clients, and one client of the global server."""

from collections.abc import Sequence
from dataclasses import replace

from edge.messages import EdgeReport, Reply, RoundRequest, Send
from edge.round import edge_reply, final_round
from fl_app.tiers.tier import Tier


def answer_as_edge(
    tier: Tier, request: RoundRequest, clients: Sequence[int], send: Send, state: bytes
) -> tuple[Reply, bytes]:
    """Run this edge's rounds on the global server's request. Returns its new state too."""
    results, rounds = [], tier.runtime.config.topology.edge_rounds
    offer = replace(request, nodes=list(clients))
    if request.kind == "final":
        return Reply(report=EdgeReport(figures=final_round(offer, send))), state
    if request.kind == "evaluate":
        return tier.evaluate(replace(offer, step=request.round * rounds), send), state
    for step in range((request.round - 1) * rounds + 1, request.round * rounds + 1):
        result, state = tier.run_round(replace(offer, step=step), send, state)
        results.append(result)
        offer = replace(offer, model=result.model or offer.model)
    return edge_reply(results), state
